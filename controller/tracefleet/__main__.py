from tracefleet.cli import main

main()
