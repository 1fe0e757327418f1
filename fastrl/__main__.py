from fastrl.cli.main import main

raise SystemExit(main())
