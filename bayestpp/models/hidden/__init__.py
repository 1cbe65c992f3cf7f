"""Models with a hidden Markov chain: the gated HMM and the Markov-modulated process."""
