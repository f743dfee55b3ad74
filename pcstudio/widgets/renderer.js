// Draws a panel of points or triangles onto a 2D canvas. plots/raster.py follows the same camera and shading.
//
// Browsers allow about 16 WebGL contexts and blank the oldest beyond that. So the page shares one, off screen, and
// each picture is copied to a plain canvas, which keeps it whatever later happens to the context.

const DISTANCE = 4; // from the eye to the cloud's centre, in radii
const FOCAL = 3.75;
const NEAR = 0.02; // as a share of the eye's distance
const ACCENT = [0.835, 0.369, 0];
const DENSE = 30000; // points
const POINTS_WHILE_MOVING = 200000;

const VERTEX = `#version 300 es
layout(location = 0) in vec3 position;
layout(location = 1) in vec3 color;
uniform mat3 axes;
uniform vec3 pan;
uniform vec2 pixels;
uniform float eye, focal, radius, least, fade;
out vec3 tint, place;
out float haze, size;
void main() {
  place = (position - pan) * axes;
  float depth = eye - place.z;
  gl_Position = vec4(place.xy * focal * 2.0 / pixels, depth - ${2 * NEAR} * eye, depth);
  gl_PointSize = size = clamp(2.0 * radius * focal / depth, least, 64.0);
  tint = mix(color, vec3(0.7), fade);
  haze = clamp(0.1 - 0.25 * place.z, 0.0, 0.35) + 0.3 * fade;
}`;

const fragment = (lighting) => `#version 300 es
precision highp float;
const vec3 LIGHT = vec3(-0.35, 0.55, 0.76);
in vec3 tint, place;
in float haze, size;
out vec4 pixel;
void main() {
  ${lighting}
  pixel = vec4(min(tint * light, 1.0), 1.0) * (1.0 - haze); // far points let the page through, whatever its theme
}`;

const BALLS = fragment(`
  vec2 at = (gl_PointCoord * 2.0 - 1.0) * vec2(1.0, -1.0);
  float rest = 1.0 - dot(at, at);
  if (rest < 0.0 && size > 2.5) discard;
  float light = mix(1.0, 0.66 + 0.42 * dot(vec3(at, sqrt(max(rest, 0.0))), LIGHT), smoothstep(2.5, 5.0, size));`);
const FACETS = fragment("float light = 0.5 + 0.55 * abs(dot(normalize(cross(dFdx(place), dFdy(place))), LIGHT));");

const SCREEN = `#version 300 es
void main() { gl_Position = vec4(gl_VertexID == 1 ? 3.0 : -1.0, gl_VertexID == 2 ? 3.0 : -1.0, 0.0, 1.0); }`;

// Eye-dome lighting: a pixel darkens where its neighbours are nearer, which outlines shapes in a dense scan.
const OUTLINES = `#version 300 es
precision highp float;
uniform highp sampler2D colors, depths;
uniform float reach, sharpness;
out vec4 pixel;
float nearness(ivec2 at) { return 1.0 - texelFetch(depths, clamp(at, ivec2(0), textureSize(depths, 0) - 1), 0).r; }
void main() {
  ivec2 at = ivec2(gl_FragCoord.xy), x = ivec2(reach, 0), y = x.yx;
  pixel = texelFetch(colors, at, 0);
  if (pixel.a == 0.0) return;
  vec4 around = vec4(nearness(at + x), nearness(at - x), nearness(at + y), nearness(at - y));
  pixel.rgb *= 0.55 + 0.45 * exp(-dot(max(around / nearness(at) - 1.0, 0.0), vec4(sharpness)));
}`;

function link(gl, vertex, fragment) {
  const program = gl.createProgram();
  for (const [type, source] of [[gl.VERTEX_SHADER, vertex], [gl.FRAGMENT_SHADER, fragment]]) {
    const shader = gl.createShader(type);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  if (!gl.getProgramParameter(program, gl.LINK_STATUS) && !gl.isContextLost()) {
    throw new Error(gl.getProgramInfoLog(program));
  }
  return program;
}

// The page's context, made afresh if the browser has taken the last one away; null without WebGL 2.
function sharedContext() {
  const held = globalThis.pcstudioContext;
  if (held && !held.gl.isContextLost()) return held;
  const gl = document.createElement("canvas").getContext("webgl2", { antialias: false, depth: false });
  if (!gl) return null;
  const slot = () => ({ buffer: gl.createBuffer(), data: null });
  return (globalThis.pcstudioContext = {
    gl,
    balls: link(gl, VERTEX, BALLS),
    facets: link(gl, VERTEX, FACETS),
    outlines: link(gl, SCREEN, OUTLINES),
    slots: { points: slot(), colors: slot(), faces: slot(), marks: slot() },
    frame: gl.createFramebuffer(),
    textures: [gl.createTexture(), gl.createTexture()],
    size: "",
  });
}

// Only the last panel drawn stays on the GPU, so memory does not grow with the number of viewers.
function upload(gl, slot, data, target = gl.ARRAY_BUFFER) {
  gl.bindBuffer(target, slot.buffer);
  if (slot.data !== data) gl.bufferData(target, (slot.data = data), gl.DYNAMIC_DRAW);
}

function resize(context, width, height) {
  const { gl } = context;
  gl.bindFramebuffer(gl.FRAMEBUFFER, context.frame);
  if (context.size === `${width} ${height}`) return;
  context.size = `${width} ${height}`;
  Object.assign(gl.canvas, { width, height });
  gl.viewport(0, 0, width, height);
  [
    [gl.COLOR_ATTACHMENT0, gl.RGBA8, gl.RGBA, gl.UNSIGNED_BYTE],
    [gl.DEPTH_ATTACHMENT, gl.DEPTH_COMPONENT32F, gl.DEPTH_COMPONENT, gl.FLOAT],
  ].forEach(([attachment, stored, format, type], unit) => {
    gl.activeTexture(gl.TEXTURE0 + unit);
    gl.bindTexture(gl.TEXTURE_2D, context.textures[unit]);
    gl.texImage2D(gl.TEXTURE_2D, 0, stored, width, height, 0, format, type, null);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
    gl.framebufferTexture2D(gl.FRAMEBUFFER, attachment, gl.TEXTURE_2D, context.textures[unit], 0);
  });
}

function use(gl, program, uniforms) {
  gl.useProgram(program);
  for (const [name, value] of Object.entries(uniforms)) {
    const at = gl.getUniformLocation(program, name);
    if (value.length === 9) gl.uniformMatrix3fv(at, false, value);
    else if (value.length) gl[`uniform${value.length}fv`](at, value);
    else gl.uniform1f(at, value);
  }
}

// The camera's right, up and backward directions, its distance, and its focal length in pixels.
function lens(camera, width, height, tall) {
  const [a, e] = [camera.azimuth, camera.elevation].map((degrees) => (degrees * Math.PI) / 180);
  const { sin, cos } = Math;
  return {
    right: [-sin(a), cos(a), 0],
    up: [-cos(a) * sin(e), -sin(a) * sin(e), cos(e)],
    back: [cos(a) * cos(e), sin(a) * cos(e), sin(e)],
    eye: DISTANCE / camera.zoom,
    focal: (FOCAL * Math.min(width, height / tall)) / 2,
  };
}

// Returns false, leaving the canvas as it was, if there was no context to draw with.
function paint(canvas, { points, colors, faces, marks, radius, tall }, camera, moving) {
  const context = sharedContext();
  if (!context) return false;
  const { gl, slots } = context;
  const count = points.length / 3;
  // Extra pixels smooth the edges of large points; a dense scan does not need them.
  const density = Math.max(devicePixelRatio, count < DENSE && !moving ? 2 : 1);
  const scale = Math.min(density, 4096 / Math.max(canvas.clientWidth, canvas.clientHeight));
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.ceil(side * scale));
  const { right, up, back, eye, focal } = lens(camera, width, height, tall);
  const step = moving && !faces ? Math.ceil(count / POINTS_WHILE_MOVING) || 1 : 1;
  const view = { axes: [...right, ...up, ...back], pan: camera.pan, pixels: [width, height], eye, focal };

  resize(context, width, height);
  gl.enable(gl.DEPTH_TEST);
  gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
  use(gl, faces ? context.facets : context.balls, { ...view, radius, least: 1.5 * scale, fade: marks ? 0.7 : 0 });
  upload(gl, slots.points, points);
  gl.vertexAttribPointer(0, 3, gl.FLOAT, false, 12 * step, 0);
  upload(gl, slots.colors, colors);
  gl.vertexAttribPointer(1, 3, gl.UNSIGNED_BYTE, true, 4 * step, 0);
  gl.enableVertexAttribArray(0);
  gl.enableVertexAttribArray(1);
  if (faces) {
    upload(gl, slots.faces, faces, gl.ELEMENT_ARRAY_BUFFER);
    gl.drawElements(gl.TRIANGLES, faces.length, gl.UNSIGNED_INT, 0);
  } else gl.drawArrays(gl.POINTS, 0, Math.floor(count / step));
  gl.disableVertexAttribArray(0);
  gl.disableVertexAttribArray(1);

  gl.bindFramebuffer(gl.FRAMEBUFFER, null);
  gl.disable(gl.DEPTH_TEST);
  use(gl, context.outlines, { reach: Math.round(scale), sharpness: count < DENSE ? 10 : 60 });
  gl.uniform1i(gl.getUniformLocation(context.outlines, "depths"), 1);
  gl.drawArrays(gl.TRIANGLES, 0, 3);

  if (marks) {
    // Over everything else, so that a marked point inside the cloud still shows.
    use(gl, context.balls, { ...view, radius: 1.25 * radius, least: 4 * scale, fade: 0 });
    upload(gl, slots.marks, marks);
    gl.vertexAttribPointer(0, 3, gl.FLOAT, false, 0, 0);
    gl.enableVertexAttribArray(0);
    gl.vertexAttrib3fv(1, ACCENT);
    gl.drawArrays(gl.POINTS, 0, marks.length / 3);
  }

  if (gl.isContextLost()) return false;
  Object.assign(canvas, { width, height });
  canvas.getContext("2d").drawImage(gl.canvas, 0, 0);
  return !gl.isContextLost();
}

// The front point of those under the cursor, else the closest within a few pixels, else -1.
function pointAt(canvas, { points, radius, tall }, camera, cursorX, cursorY) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const { right, up, back, eye, focal } = lens(camera, width, height, tall);
  let [front, frontDepth, closest, closestGap] = [-1, Infinity, -1, 12 ** 2];
  for (let index = 0; index < points.length / 3; index++) {
    const x = points[3 * index] - camera.pan[0];
    const y = points[3 * index + 1] - camera.pan[1];
    const z = points[3 * index + 2] - camera.pan[2];
    const depth = eye - (x * back[0] + y * back[1] + z * back[2]);
    if (depth < NEAR * eye) continue;
    const scale = focal / depth;
    const across = width / 2 + (x * right[0] + y * right[1]) * scale - cursorX;
    const down = height / 2 - (x * up[0] + y * up[1] + z * up[2]) * scale - cursorY;
    const gap = across ** 2 + down ** 2;
    if (depth < frontDepth && gap <= Math.max(1.5, Math.min(32, radius * scale)) ** 2) [front, frontDepth] = [index, depth];
    if (gap < closestGap) [closest, closestGap] = [index, gap];
  }
  return front >= 0 ? front : closest;
}
