# The hooks use the tools in .venv, so their versions are those of `make lint`
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: unsupported
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: unsupported
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: unsupported
        files: ^brainseg_bids/.*\.pyi?$
        pass_filenames: false
      - id: import-linter
        name: import-linter
        entry: .venv/bin/lint-imports
        language: unsupported
        files: ^(brainseg_bids/.*\.py|pyproject\.toml)$
        pass_filenames: false
