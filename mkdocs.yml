site_name: coadapt
site_description: Evolve an agent's harness and weights together, behind a safety kernel.
strict: true
use_directory_urls: false  # So that site/index.html opens with no server.
hooks: [tools/site_links.py]

theme:
  name: material
  font: false  # Loads nothing from other hosts.
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections, navigation.tabs]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The anchors that a repository's file viewer gives, so that one link works in both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Start:
      - index.md
      - start/install.md
      - start/quickstart.md
      - start/concepts.md
  - Guides:
      - Set up:
          - guides/notebook.md
          - guides/own-agent.md
          - guides/frameworks.md
          - guides/tasks.md
          - guides/making-tasks.md
          - guides/labels.md
          - guides/scorers.md
          - guides/policy.md
          - guides/tools.md
          - guides/harness.md
      - Environments:
          - guides/workspaces.md
          - guides/conversations.md
          - guides/stepped.md
          - guides/public-benchmarks.md
      - Improve:
          - guides/search.md
          - guides/proposer.md
          - guides/cost.md
          - guides/memory.md
          - guides/training.md
          - guides/training-data.md
          - guides/rewards.md
          - guides/decoding.md
      - Go further:
          - guides/teams.md
          - guides/steps.md
          - guides/dials.md
          - guides/adapters.md
          - guides/guides.md
      - Judge the result:
          - guides/evaluate.md
          - guides/verdict.md
          - guides/probes.md
          - guides/report.md
          - guides/explain.md
      - Deploy and scale:
          - guides/deploy.md
          - guides/traffic.md
          - guides/cluster.md
  - Models:
      - models/hosted.md
      - models/providers.md
      - models/local.md
      - models/families.md
      - models/images.md
      - models/gpu.md
      - models/served.md
      - models/chat-templates.md
      - models/protocols.md
  - Safety:
      - safety/index.md
      - safety/rules.md
      - safety/guards.md
      - safety/log.md
      - safety/standalone.md
  - Reference:
      - reference/index.md
      - reference/commands.md
      - reference/project-file.md
      - reference/python.md
      - reference/modules.md
      - reference/methods.md
      - reference/parts.md
  - Benchmarks: benchmarks.md
  - Developing:
      - developing/architecture.md
      - developing/contributing.md
