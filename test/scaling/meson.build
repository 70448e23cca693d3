# test_scaling.py runs this under callgrind.
executable('scaling', 'scaling.cpp', dependencies: [rdmadev, fmt], override_options: unoptimised)
