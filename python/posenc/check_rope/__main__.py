from posenc.check_rope import main

raise SystemExit(main())
