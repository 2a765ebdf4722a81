name: Text tools
stages:
  - name: build
    steps:
      - id: words
        title: Add a word counter
        files: [words.py, test_words.py]
      - id: slug
        title: Add a slug function
        files: [slug.py, test_slug.py]
  - name: document
    depends_on: [build]
    steps:
      - id: guide
        title: Write the usage guide
        files: [USAGE.md]
        completion_signals:
          - {type: file_contains, path: USAGE.md, contains: slug}
