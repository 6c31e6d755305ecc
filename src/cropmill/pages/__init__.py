"""Self-contained HTML pages and pictures. They need no network and run no script."""
