from .plan import Settings as Settings
from .problem import Problem as Problem
from .runner import run_benchmark as run_benchmark
