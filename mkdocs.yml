# For Zensical, which reads MkDocs' format: `make docs`.
site_name: Stepwell
site_dir: site

theme:
  font: false # No request leaves for a font.
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
            inherited_members: true
            members_order: source
            filters: ["!^_", "!^model_"]
            docstring_options: { warn_missing_types: false }

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/refund-once.md
      - guides/webhook.md
      - guides/true-answers.md
      - guides/tenants.md
      - guides/django.md
      - guides/migrate.md
      - guides/upgrade.md
  - Reference:
      - reference/glossary.md
      - Writing an agent:
          - reference/agents.md
          - reference/situation.md
          - reference/files.md
          - reference/state.md
          - reference/models.md
          - reference/prompts.md
          - reference/memory.md
          - reference/mcp.md
          - reference/sub-agents.md
          - reference/handoffs.md
      - Acting safely:
          - reference/reviews.md
          - reference/writes.md
          - reference/reservations.md
          - reference/undo.md
          - reference/answers.md
          - reference/figures.md
          - reference/guardrails.md
          - reference/tenants.md
      - Long processes:
          - reference/waiting.md
          - reference/callbacks.md
          - reference/schedules.md
      - Calling it:
          - reference/cli.md
          - reference/embedding.md
          - reference/temporal.md
          - reference/api.md
          - reference/streaming.md
      - Testing and debugging:
          - reference/testing.md
          - reference/trace.md
          - reference/cases.md
          - reference/telemetry.md
      - Operating it:
          - reference/console.md
          - reference/store.md
          - reference/deployment.md
          - reference/operations.md
          - reference/upgrades.md
          - reference/limits.md
      - Python API:
          - python/agents.md
          - python/client.md
          - python/worker.md
          - python/testing.md
  - Internals:
      - internals/architecture.md
      - internals/comparison.md
      - internals/chaos.md
      - internals/simulation.md
      - internals/speed.md
      - internals/sizing.md
      - internals/live.md
