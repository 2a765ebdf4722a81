"""Works out how each agent reaches its models, from the variables and settings that the plain agent would read.

An agent starts with an empty environment and home folder. Whatever chooses its provider must therefore be followed
here or refused, or else the user's code would silently go to the vendor's own API.
"""
