"""What can be learnt about kernax on GPUs and TPUs: from their compilers, and from a card."""
