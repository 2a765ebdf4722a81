"""The only package that runs git.

`command` starts git safely, and the other modules at this level read the user's repository or keep evidence in it.
`workspace/` makes work trees and snapshots, `filters/` applies the user's filters and merge drivers, `landing/` moves
branches, and `remotes/` fetches and pushes.
"""
