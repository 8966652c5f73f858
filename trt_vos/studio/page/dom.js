// Making and finding elements. Strings become text, never markup.

/**
 * @template {Element} Kind
 * @param {string} selector
 * @param {new () => Kind} kind
 * @param {ParentNode} within
 */
export function find(selector, kind, within = document) {
  const found = within.querySelector(selector);
  if (!(found instanceof kind)) throw new Error(`the page has no ${selector}`);
  return found;
}

/** @param {string} id */
export const byId = (id) => find(`#${id}`, HTMLElement);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/**
 * An unchanged text is left alone, or screen readers would read it out again.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * @param {Element} button
 * @param {string} name in icons.svg
 */
export function setIcon(button, name) {
  const address = `page/icons.svg#${name}`;
  let use = button.querySelector("use");
  if (!use) {
    const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
    use = svg.appendChild(document.createElementNS("http://www.w3.org/2000/svg", "use"));
    svg.ariaHidden = "true";
    button.prepend(svg);
  }
  if (use.getAttribute("href") !== address) use.setAttribute("href", address);
}

/**
 * A cleared context, with a pixel for each of the screen's, that takes CSS pixels.
 * @param {HTMLCanvasElement} canvas
 */
export function freshContext(canvas) {
  const { width, height } = canvas.getBoundingClientRect();
  const wide = Math.round(width * devicePixelRatio);
  const tall = Math.round(height * devicePixelRatio);
  if (canvas.width !== wide || canvas.height !== tall) [canvas.width, canvas.height] = [wide, tall];
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.reset();
  context.scale(wide / width, tall / height);
  return context;
}

/**
 * @param {() => void} draw
 * @returns {() => void} asks for one call of `draw` before the screen is next painted
 */
export function onNextPaint(draw) {
  let isDue = false;
  return () => {
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
      isDue = false;
      draw();
    });
  };
}

/** @param {number} milliseconds */
export const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

/**
 * A handler that ignores the second click of a double click, which would land on the next row.
 * @param {() => unknown} act
 */
export const once = (act) => (/** @type {MouseEvent} */ event) => event.detail > 1 || act();
