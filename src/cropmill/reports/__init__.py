"""What is shown: tables in the terminal, and HTML pages that need no network and run no script."""
