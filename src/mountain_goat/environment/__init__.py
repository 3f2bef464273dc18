"""What a program depends on outside its source: settings, files and its MPI launcher."""
