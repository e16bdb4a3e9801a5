#let report = json(bytes(sys.inputs.document))

#set document(title: report.title, date: none)
#set page(paper: "a4", margin: (x: 18mm, y: 20mm), numbering: "1")
#set text(font: ("Libertinus Serif", "DejaVu Sans"), size: 10pt, lang: "en")
#show heading: set block(above: 1.4em, below: 0.8em)
#show link: set text(fill: rgb("#0b5c9c"))

#let words(spans) = for (content, style, anchor) in spans {
  let body = if style in ("strong", "verdict") { strong(content) }
    else if style == "cite" { emph(content) }
    else if style == "code" { raw(content) }
    else if style == "caveat" { highlight(fill: rgb("#fdf0d5"), content) }
    else { content }
  if anchor == "" { body } else { link(label(anchor), body) }
}

#let caption(kind, item) = text(size: 8.5pt)[*#kind #item.number.* #item.caption]

#let tabulate(item) = {
  set text(size: if item.header.len() > 6 { 7pt } else { 8pt })
  table(
    columns: item.header.len(),
    align: item.numeric.map(numeric => if numeric { right } else { left }),
    stroke: none,
    inset: (x: 3.5pt, y: 2.5pt),
    fill: (_, row) => if row > 0 and calc.even(row) { luma(246) },
    table.hline(stroke: 0.8pt),
    table.header(..item.header.map(title => table.cell(align: bottom, strong(title))), table.hline(stroke: 0.4pt)),
    ..item.cells.map(cell => [#words(cell)]),
    table.hline(stroke: 0.8pt),
  )
}

#let show-block(item, level) = {
  if item.kind == "Paragraph" {
    if item.warning { block(fill: rgb("#fdf6e7"), inset: 6pt, width: 100%, words(item.text)) }
    else if item.lead { par(text(size: 13pt, words(item.text))) }
    else { par(justify: true, [#words(item.text)]) }
  } else if item.kind == "Bullets" {
    set text(size: 8.5pt) if item.small
    list(..item.items.map(words))
  } else if item.kind == "Listing" {
    raw(item.text, block: true)
  } else if item.kind == "Table" {
    block(sticky: true, above: 1.5em, below: 0.6em, caption("Table", item))
    tabulate(item)
  } else if item.kind == "Figure" {
    let columns = if item.wide { (1fr,) } else if item.panels.len() in (1, 2, 4) { (72mm, 72mm) } else { (1fr, 1fr, 1fr) }
    block(breakable: item.panels.len() > 9, above: 1.5em, {
      grid(columns: columns, gutter: 2mm, ..item.panels.map(svg => image(bytes(svg), format: "svg", width: 100%)))
      block(above: 0.6em, caption("Figure", item))
    })
  } else {
    [#heading(level: level, item.title)#label(item.anchor)]
    for inner in item.blocks { show-block(inner, level + 1) }
  }
}

#text(size: 18pt, weight: "bold", report.title)

#text(fill: luma(90), report.subtitle)

#for item in report.opening { show-block(item, 1) }

#outline(depth: 1)

#for section in report.sections { show-block(section, 1) }
