train:
  - shapes.HalfTurn: {p: 0.5}
  - shapes.gamma: {most: 1.5}
