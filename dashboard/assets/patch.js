// @ts-check
// Brings the document in line with a new rendering, touching only what differs. Focus, selection, scrolling and typed
// text stay as they are.

/**
 * Nodes with the same identity stand for the same thing. Those without a key are matched in order.
 * @param {Node} node
 */
function identity(node) {
  return node instanceof Element ? `${node.nodeName} ${node.getAttribute('data-key')}` : node.nodeName;
}

/**
 * @param {Element} old
 * @param {ParentNode} fresh
 */
export function patchChildren(old, fresh) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of old.childNodes) {
    const alike = spare.get(identity(node)) ?? [];
    spare.set(identity(node), alike);
    alike.push(node);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const kept = spare.get(identity(node))?.shift();
    if (kept) patch(kept, node);
    return kept ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();

  let next = old.firstChild;
  for (const node of wanted) {
    if (node.contains(document.activeElement)) {
      // Moving a node takes the focus from it, so those in its way are taken out, and put back in their turn.
      while (next && next !== node) {
        const inTheWay = next;
        next = next.nextSibling;
        inTheWay.remove();
      }
    }
    if (node === next) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function patch(old, fresh) {
  if (old.isEqualNode(fresh) || (old instanceof HTMLDialogElement && old.open)) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    // Whether `details` is open is the reader's choice.
    if (!fresh.hasAttribute(name) && name !== 'open') old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}
