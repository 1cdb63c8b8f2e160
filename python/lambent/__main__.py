from lambent.cli import main

main()
