from jitconform.cli import main

raise SystemExit(main())
