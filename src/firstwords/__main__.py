from firstwords.cli import main

main()
