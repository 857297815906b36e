from shardstore._cli import main

main()
