site_name: fewshot_unsup
theme: readthedocs
strict: true
validation:
  anchors: warn
nav:
  - index.md
  - ideas.md
  - which-path.md
  - labelling-page.md
  - command-line.md
  - own-images.md
  - finding-and-counting.md
  - drift.md
  - large-archives.md
  - labels.md
  - images.md
  - saving.md
  - training.md
  - research.md
  - augmentation.md
  - feature-selection.md
  - interop.md
  - results.md
  - performance.md
  - gpu.md
  - differences.md
  - architecture.md
  - api.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
            filters:
              - "!^_[^_]"
              # Methods of public classes that only the package itself calls.
              - "!^(apply_config|infer_config|check_sample|compute_checksum|iter_batches|read_all|read_batch|read_batch_size)$"
              - "!^(check_values|convert_batch|fill_missing_fields|from_batch|from_dict|add_blank_rows|has_rescaling)$"
              - "!^(get_min_refresh_interval|get_saved_arguments|preprocess_images|get_depth|project_features)$"
