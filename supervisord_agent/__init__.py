"""The daemon, the keeper and the command line. Programs use `supervisord_agent_client`."""

# Every keeper imports this file, so it imports nothing.
