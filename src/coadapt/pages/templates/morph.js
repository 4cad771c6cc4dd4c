"use strict";

// Makes `old` equal to `fresh` with the fewest changes, so that the reader keeps focus, selection, scroll, open
// folds and what they have typed. An element with an id is followed wherever it moves.
function morph(old, fresh) {
  const restore = keepPlace();
  update(old, fresh, new Map([...old.querySelectorAll("[id]")].map((node) => [node.nodeName + "#" + node.id, node])));
  restore();
}

function update(old, fresh, named) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element)) return rewrite(old, fresh.data);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const present = childrenByKey(old);
  const pairs = [...childrenByKey(fresh)].map(([key, child]) => {
    const match = child.id ? named.get(key) : present.get(key);
    named.delete(key);
    return [match ?? child.cloneNode(false), child];
  });
  // What goes is removed first, so that what stays need not move.
  const wanted = new Set(pairs.map(([node]) => node));
  for (const node of [...old.childNodes]) if (!wanted.has(node) && !isInUse(node)) node.remove();
  let next = old.firstChild;
  for (const [node] of pairs) {
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
  for (const [node, child] of pairs) update(node, child, named);
}

// Without an id, an element is known by its tag, its class and its rank among its likes, and a text by what it follows.
function childrenByKey(parent) {
  const [children, seen] = [new Map(), new Map()];
  let key = "";
  for (const node of parent.childNodes) {
    const kind = node instanceof Element ? `${node.nodeName}.${node.getAttribute("class")}` : key + node.nodeName;
    if (!node.id) seen.set(kind, (seen.get(kind) ?? 0) + 1);
    key = node.id ? node.nodeName + "#" + node.id : `${kind} ${seen.get(kind)}`;
    children.set(key, node);
  }
  return children;
}

// Only what differs is replaced, which leaves a selection in the rest of the text alone.
function rewrite(node, text) {
  const [was, most] = [node.data, Math.min(node.length, text.length)];
  let [head, tail] = [0, 0];
  while (head < most && was[head] === text[head]) head++;
  while (tail < most - head && was.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.replaceData(head, was.length - head - tail, text.slice(head, text.length - tail));
}

// A row that newer ones push off its list stays for as long as the reader is on it.
function isInUse(node) {
  if (node.dataset?.stays === undefined) return false;
  return node.contains(document.activeElement) || (!getSelection().isCollapsed && getSelection().containsNode(node, true));
}

// A browser drops the focus and the selection of a node that is moved.
function keepPlace() {
  const [focused, selection] = [document.activeElement, getSelection()];
  const { anchorNode, anchorOffset, focusNode, focusOffset, isCollapsed } = selection;
  const within = (node, offset) => [node, Math.min(offset, node.length ?? node.childNodes.length)];
  return () => {
    if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
    const isMoved = selection.anchorNode !== anchorNode || selection.focusNode !== focusNode;
    if (!isCollapsed && isMoved && anchorNode.isConnected && focusNode.isConnected) {
      selection.setBaseAndExtent(...within(anchorNode, anchorOffset), ...within(focusNode, focusOffset));
    }
  };
}
