from cropmill.cli import main

main()
