"""The stored format as pure data: what a run is asked to do, the actions that can be decided, and the events.

Field names and their values are part of the format, and never change. Class names are not stored. Two stored names are
historical: `gates` are the repository-wide checks, and `conditions` are the run's recorded environment.
"""
