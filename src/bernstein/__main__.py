from bernstein.cli.main import main

main()
