"""The functions and results that `import bernstein` exports."""
