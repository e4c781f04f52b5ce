from supervisord_agent.cli import main

main()
