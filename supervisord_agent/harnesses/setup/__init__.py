"""`sva setup`: installing sva's plugin in a harness, or printing what to add to it by hand."""
