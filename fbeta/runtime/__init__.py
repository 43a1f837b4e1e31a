"""How the work is run: compiling, threads, progress, memory and LAPACK. Knows no SVMs."""
