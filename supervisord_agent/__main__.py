import sys

from supervisord_agent.cli import main

if sys.flags.isolated:  # As in /opt/sva, where jobs get the image's environment and nothing more.
    from supervisord_agent.system.own_environment import undo_locale_coercion

    undo_locale_coercion()
main()
