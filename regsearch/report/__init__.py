"""A study's answer: in a few sentences, and as one offline page."""
