from tocsin_trainer.cli import main

main(prog_name="tocsin")
