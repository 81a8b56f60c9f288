"""ACE beside sbi's NPE, NRE and Simformer, on the same simulations."""
