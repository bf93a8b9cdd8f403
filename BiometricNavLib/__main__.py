import sys

from BiometricNavLib.cli.main import main

sys.exit(main())
