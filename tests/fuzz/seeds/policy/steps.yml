muster.rollout: { steps: [1, 5, 25%, 100%], wait: 2m }
