"""What the tests with real things share. The fixtures in conftest.py are the way in."""
