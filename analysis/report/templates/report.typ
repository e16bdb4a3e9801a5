#let pictures = json(bytes(sys.inputs.pictures))

#set document(title: sys.inputs.title, date: none)
#set page(paper: "a4", margin: (x: 18mm, y: 20mm), numbering: "1")
#set text(font: ("Libertinus Serif", "DejaVu Sans"), size: 10pt, lang: "en")
#show heading: set block(above: 1.4em, below: 0.8em)

#let elements(node) = node.children.filter(child => type(child) != str)
#let find(node, tag) = if node.tag == tag { (node,) } else { elements(node).map(child => find(child, tag)).flatten() }

#let render(node) = {
  if type(node) == str { return node.split(regex("[ \t\r\n]+")).map(word => if word == "" [] else [#word]).join([ ]) }
  let (tag, class) = (node.tag, node.attrs.at("class", default: ""))
  let inner(parent) = [#parent.children.map(render).join()]
  if tag in ("nav", "script", "noscript") {
  } else if tag == "main" { pagebreak(weak: true); inner(node)
  } else if tag in ("h1", "h2", "h3", "h4") { heading(level: int(tag.at(1)), inner(node))
  } else if class == "notice" { block(fill: rgb("#fdf6e7"), inset: 6pt, width: 100%, inner(node))
  } else if class == "caption" { block(sticky: true, above: 1.5em, below: 0.6em, text(size: 8.5pt, inner(node)))
  } else if tag == "p" { block(inner(node))
  } else if tag == "ul" { list(..elements(node).map(inner))
  } else if tag == "pre" { raw(node.children.join(default: ""), block: true)
  } else if tag == "code" { text(font: "DejaVu Sans Mono", size: 0.8em, inner(node))
  } else if tag == "b" { strong(inner(node))
  } else if tag == "cite" { emph(inner(node))
  } else if tag == "mark" { highlight(fill: rgb("#fdf0d5"), inner(node))
  } else if tag == "br" { linebreak()
  } else if tag == "figure" {
    let picture = image(bytes(pictures.at(find(node, "img").first().attrs.src)), format: "svg")
    layout(area => {
      let size = measure(picture)
      let factor = calc.min(0.9, area.width / size.width, 245mm / size.height)
      block(above: 1.5em, scale(factor * 100%, reflow: true, box(width: size.width, height: size.height, picture)))
    })
  } else if tag == "table" {
    let (header, ..rows) = find(node, "tr").map(elements)
    set text(size: if header.len() > 6 { 6.5pt } else { 8pt })
    // A table that is too wide for the page is cut into several, which each repeat its first column.
    for part in range(1, header.len()).chunks(9) {
      let kept(row) = (0, ..part).map(place => row.at(place))
      table(
        columns: part.len() + 1,
        align: kept(header).map(cell => if cell.attrs.at("class", default: "") == "n" { right } else { left }),
        stroke: none,
        inset: (x: 3pt, y: 2.5pt),
        fill: (_, row) => if row > 0 and calc.even(row) { luma(246) },
        table.hline(stroke: 0.8pt),
        table.header(..kept(header).map(cell => strong(inner(cell))), table.hline(stroke: 0.4pt)),
        ..rows.map(kept).flatten().map(cell => table.cell(breakable: false, inner(cell))),
        table.hline(stroke: 0.8pt),
      )
    }
  } else { inner(node) }
}

#render(xml(bytes(sys.inputs.pages)).first())
