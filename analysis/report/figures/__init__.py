"""From a chart to marks on a canvas, and from those to SVG and PDF."""
