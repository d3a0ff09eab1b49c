"""The paper-breakage experiments: classifiers, transfer and federation."""
