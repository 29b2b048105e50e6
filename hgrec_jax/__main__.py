from hgrec_jax.cli import main

raise SystemExit(main())
