from pve_steward.cli.main import main

main()
