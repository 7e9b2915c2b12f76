import sys

from storagebench_tui.cli.main import main

sys.exit(main())
