"""Writers of files, tables, plots and terminal text."""
