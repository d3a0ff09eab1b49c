from tocsin_agent.cli import main

main(prog_name="tocsin-agent")
