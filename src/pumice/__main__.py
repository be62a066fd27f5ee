from pumice.cli import main

main(prog_name="pumice")
