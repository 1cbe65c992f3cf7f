"""Tables, words and a web page about a fit."""
