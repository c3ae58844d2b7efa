"""The public functions, which `harness` exports. They import torch only when they need it."""
