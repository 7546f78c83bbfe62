"""Files, and other libraries' formats. Nothing is ever unpickled."""
