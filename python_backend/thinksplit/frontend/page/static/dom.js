export const byId = (id) => document.getElementById(id);

/** A string among the children becomes text. Nothing on this page is ever parsed as HTML. */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export function showText(target, text) {
  target.textContent = text;
  target.hidden = !text;
}
