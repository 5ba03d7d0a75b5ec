/* Built from frontend/ by npm run build. Includes Preact and its signals (MIT licence, (c) the Preact authors). */
var v,mt,Ge,K,Ke,ke,vt,xe,_t,Ze,ze,_o,pe=Symbol.for("pv"),Se={},Ie=[],go=/^m(i|n|o|s|text|space)$/,gt=Array.isArray,Xe=Ie.slice,te=Object.assign;function ee(t){t&&t.parentNode&&t.remove()}function bt(t,e,o){var i,n,s,a={},l=arguments.length;for(s in e)s=="key"?i=e[s]:s=="ref"&&typeof t!="function"?n=e[s]:a[s]=e[s];return l>2&&(a.children=l>3?Xe.call(arguments,2):o),de(t,a,i,n,null)}function de(t,e,o,i,n){var s={type:t,props:e,key:o,ref:i,__k:null,__:null,__b:0,__e:null,__c:null,constructor:pe,__v:n||++mt,__i:-1,__u:0};return!n&&v.vnode&&v.vnode(s),s}function k(t){return t.children}function se(t,e){this.props=t,this.context=e,this.__g=0}function oe(t,e){if(e!=null){for(var o;e<t.__k.length;e++)if((o=t.__k[e])&&o.__e)return o.__e;if(typeof t.type!="function"||t.props.__P)return null}return t.__&&oe(t.__,t.__i+1)}function ft(t){(8&t.__g||(t.__g|=8,K.push(t),ke++))&&Ke==v.debounceRendering||((Ke=v.debounceRendering)||queueMicrotask)(yt)}function yt(){try{for(var t,e,o,i,n,s,a,l=1;K.length;)if(v.__k&&v.__k(),K.length>l&&K.sort(vt),t=K.shift(),l=K.length,t&&8&t.__g&&(n=t.__P)&&(i=(e=t.__v).__e,s=[],a=[],(o=te({constructor:pe},e)).__v=e.__v+1,v.vnode&&v.vnode(o),Je(n,o,e,t.__n,n.namespaceURI,32&e.__u?[i]:null,s,i||oe(e),32&e.__u,a),o.__v=e.__v,o.__.__k[o.__i]=o,kt(s,o,a),e.__=e.__e=null,o.__e!=i))for(;(o=o.__)&&o.__c&&!o.props.__P;)o.__e=null,o.__k.some(function(d){return d&&(o.__e=d.__e)})}finally{(ke=K.length)&&(Ke||queueMicrotask)(yt)}}function wt(t,e,o,i,n,s,a,l,d,p,c){var f,h,u,_,I,y,w,g=i.__k||Ie;for(gt(e)||(e=[e]),d=bo(o,e,g,d,y=e.length),f=0;f<y;f++)(u=o.__k[f])!=null&&(h=~u.__i&&g[u.__i]||Se,u.__i=f,w=Je(t,u,h,n,s,a,l,d,p,c),_=u.__e,(h.ref!=u.ref||8&h.__u)&&(h.ref&&Ye(h.ref,null,u,h),u.ref&&c.push(u.ref,u.__c||_,u)),I=I||_,!(4&u.__u)||u.__v&&d&&d==h.__e&&typeof u.type=="function"?typeof u.type=="function"&&w!==void 0?d=w:_&&(d=_.nextSibling):d=xt(u,d,t,!h.__v),h.__&&(h.__=h.__e=null),u.__u&=-21);return o.__e=I,d}function bo(t,e,o,i,n){var s,a,l,d,p,c,f,h,u,_=o.length,I=_,y=0,w=0,g=t.__k=Array(n);for(s=0;s<n;s++)(a=e[s])!=null&&typeof a!="boolean"&&typeof a!="function"?(typeof a!="object"||a.constructor===String?a=g[s]=de(null,a):gt(a)?a=g[s]=de(k,{children:a}):a.constructor===pe&&a.__b?a=g[s]=de(a.type,a.props,a.key,a.ref,a.__v):g[s]=a,d=s+y,a.__=t,a.__b=t.__b+1,l=null,~(p=a.__i=yo(a,o,d,I))&&(I--,(l=o[p])&&(l.__u|=2)),l&&l.__v?(a.__u|=16,p==d-1?y--:p==d+1?y++:p!=d&&(p>d?y--:y++,w=1)):(~p||(n>_?y--:n<_&&y++),typeof a.type!="function"&&(a.__u|=4))):g[s]=null;if(w){for(c=[],f=[],s=0;s<n;s++)if((a=g[s])&&16&a.__u){for(y=0,h=c.length;y<h;)c[u=y+h>>1]<a.__i?y=u+1:h=u;c[y]=a.__i,f[s]=y+1}for(y=c.length;s--;)f[s]&&(f[s]==y?y--:g[s].__u|=4)}if(I)for(s=0;s<_;s++)!(l=o[s])||2&l.__u||(l.__e==i&&(i=oe(l)),Qe(l,l));return i}function xt(t,e,o,i){var n,s,a,l,d;if(typeof t.type=="function"){if(t.props.__P)return e;if(n=t.__k)for(s=0;s<n.length;s++)(a=n[s])&&(a.__=t,e=xt(a,e,o,!1));return e}for(e&&!e.parentNode&&(e=oe(t))&&!e.parentNode&&(e=null),l=t.__e,d=e;d&&d.nodeType==8;)d=d.nextSibling;for(l!=d&&(!i&&o.moveBefore&&l.parentNode?o.moveBefore(l,e):o.insertBefore(l,e||null)),e=l;(e=e&&e.nextSibling)&&e.nodeType==8&&!e.data.startsWith("$s"););return e}function yo(t,e,o,i){var n,s=t.key,a=t.type,l=e[o],d=l&&!(2&l.__u);if(l===null&&s==null||d&&s==l.key&&a==l.type)return o;if(i>(d?1:0)){for(n=o-1;n>=0;n--)if((l=e[n])&&!(2&l.__u)&&s==l.key&&a==l.type)return n;for(n=o+1;n<e.length;n++)if((l=e[n])&&!(2&l.__u)&&s==l.key&&a==l.type)return n}return-1}function ht(t,e,o){o==null&&(o=""),e[0]=="-"?t.setProperty(e,o):t[e]=o}function we(t,e,o,i,n){var s,a;if(e=="style")if(typeof o=="string")t.style.cssText=o;else{if(typeof i=="string"&&(t.style.cssText=i=""),i)for(e in i)o&&e in o||ht(t.style,e);if(o)for(e in o)i&&o[e]===i[e]||ht(t.style,e,o[e])}else if(e[0]=="o"&&e[1]=="n")typeof o!="function"&&(o=null),(t.__e||(t.__e={}))[e]=o,o&&typeof i=="function"||(a=ze[e]||(ze[e]=wo(e)),(t.__a||(t.__a={}))[e]=Ze,s=e!=(e=e.replace(_t,"$1")),(e=e.slice(2))[0]<"a"&&(e=e.toLowerCase()),o?t.addEventListener(e,a,s):t.removeEventListener(e,a,s));else{if(n=="http://www.w3.org/2000/svg")e=e.replace(/xlink(H|:h)/,"h").replace(/sName$/,"s");else if(e!="width"&&e!="height"&&e!="href"&&e!="list"&&e!="form"&&e!="tabIndex"&&e!="download"&&e!="rowSpan"&&e!="colSpan"&&e!="role"&&e!="popover"&&e in t)try{return void(t[e]=o??"")}catch{}if(typeof o=="function")return;o==null||o===!1&&e[4]!="-"?t.removeAttribute(e):t.setAttribute(e,e=="popover"&&o==1?"":o)}}function wo(t){return function(e){var o=this.__e;if(o){if(o=o[t],e[xe]==null)e[xe]=Ze++;else if(e[xe]<this.__a[t])return;return o(v.event?v.event(e):e)}}}function Je(t,e,o,i,n,s,a,l,d,p){var c,f,h,u,_,I,y,w,g,P,C,je,ut,ct,Y,dt,j,Q,F=e.type;if(e.constructor!==pe)return null;128&o.__u&&(d=32&o.__u,c=o.__c.__z)&&(e.__u|=d,f=s=[],c.nodeType==8?l=Ce(c,s):s.push(c),l=s[0]||l),(c=v.__b)&&c(e);e:if(typeof F=="function"){h=a.length;try{if(w=e.props,g=(c=F.prototype)&&c.render,P=(c=F.contextType)&&i[c.__c],C=c?P?P.props.value:c.__:i,(u=o.__c)?(e.__c=u,2&u.__g&&(u.__g|=1)):(g?e.__c=u=new F(w,C):(e.__c=u=new se(w,C),u.constructor=F,u.render=Co),P&&P.sub(u),u.state||(u.state={}),u.__n=i,u.__g|=8,u.__h=[],u.__k=[]),g&&(u.__s||(u.__s=u.state),F.getDerivedStateFromProps&&(u.__s==u.state&&(u.__s=te({},u.__s)),te(u.__s,F.getDerivedStateFromProps(w,u.__s)))),_=u.props,I=u.state,u.__v=e,o.__c){if(w!==_&&g&&!F.getDerivedStateFromProps&&u.componentWillReceiveProps&&u.componentWillReceiveProps(w,C),e.__v==o.__v&&!(8&u.__g)||!(4&u.__g)&&u.shouldComponentUpdate&&u.shouldComponentUpdate(w,u.__s,C)===!1){e.__v!=o.__v&&(u.props=w,u.state=u.__s,u.__g&=-9),e.__e=o.__e,e.__k=o.__k,e.__k.some(function(N){N&&(N.__=e)}),Ie.push.apply(u.__h,u.__k),u.__k=[],u.__h.length&&a.push(u),l=oe(o);break e}u.componentWillUpdate&&u.componentWillUpdate(w,u.__s,C),g&&u.componentDidUpdate&&u.__h.push(function(){u.componentDidUpdate(_,I,y)})}else g&&!F.getDerivedStateFromProps&&u.componentWillMount&&u.componentWillMount(),g&&u.componentDidMount&&u.__h.push(u.componentDidMount);u.context=C,u.props=w,u.__P=t,u.__g&=-5,je=v.__r,ut=g?1:25;do u.__g&=-9,je&&je(e),c=u.render(u.props,u.state=u.__s,u.context);while(8&u.__g&&--ut);g&&(Ie.push.apply(u.__h,u.__k),u.__k=[]),u.state=u.__s,u.getChildContext&&(i=te({},i,u.getChildContext())),g&&o.__c&&u.getSnapshotBeforeUpdate&&(y=u.getSnapshotBeforeUpdate(_,I)),ct=c&&c.type===k&&c.key==null?c.props.children:c,w.__P&&(c=l,n=(t=w.__P).namespaceURI,d=s=null,o.props&&o.props.__P!=t&&(o.__k.some(function(N){N&&Qe(N,N)}),o.__k=null),l=o.__k&&oe(o,0)),l=wt(t,ct,e,o,i,n,s,a,l,d,p),w.__P&&(e.__e=null,l=c),e.__u&=-161,f&&f.some(ee),u.__h.length&&a.push(u),1&u.__g&&(u.__g&=-4)}catch(N){if(a.length=h,e.__v=null,d||s)if(N&&N.then){if(e.__u|=128|d,s){for(~(j=s.indexOf(l||void 0))||(j=s.length);(Q=s[j-1])&&Q.nodeType==8;)j--;for(;j<s.length;j++)if(Q=s[j])if(s[j]=null,Y){if(Q==dt)break}else{if(Q.nodeType!=8)break;Q.data.startsWith("$s")&&(dt=Ce(Y=Q))}}if(!Y){for(;l&&l.nodeType==8&&l.nextSibling;)l=l.nextSibling;Y=l}(c=Ce(Y=e.__c.__z||(e.__c.__z=Y)))?(e.__e=Y,l=c):e.__e=l,l=l&&l.nextSibling}else s&&s.some(ee);else e.__e=o.__e;e.__k||(e.__k=o.__k||[]),e.__k.some(function(pt){pt&&(pt.__=e)}),N&&N.then||Ct(e),(c=o.__c)&&c.__v!=e&&((e.__c=c).__v=e),v.__e(N,e,o)}}else l=e.__e=xo(o.__e,e,o,i,n,s,a,d,p,t);return(c=v.diffed)&&c(e),l}function Ce(t,e){if(t&&t.nodeType==8&&t.data.startsWith("$s"))for(var o=1;t=t.nextSibling;){if(t.nodeType==8){if(t.data.startsWith("$s"))o++;else if(t.data.startsWith("/$s")&&!--o)return t}e&&e.push(t)}}function Ct(t){t&&(t.__c&&(t.__c.__g|=4),t.__k&&t.__k.some(Ct))}function kt(t,e,o){for(var i=0;i<o.length;)Ye(o[i++],o[i++],o[i++]);v.__c&&v.__c(e,t),t.some(function(n){try{t=n.__h,n.__h=[],t.some(function(s){s.call(n)})}catch(s){v.__e(s,n.__v)}})}function xo(t,e,o,i,n,s,a,l,d,p){var c,f,h,u,_,I,y,w,g=o.props||Se,P=e.props,C=e.type;if(C=="svg"?n="http://www.w3.org/2000/svg":C=="math"?n="http://www.w3.org/1998/Math/MathML":n||(n="http://www.w3.org/1999/xhtml"),s){for(c=0;c<s.length;c++)if((_=s[c])&&(C?_.localName==C:_.nodeType==3)){t=_,s[c]=null;break}}if(!t){if(w=p.ownerDocument||document,!C)return w.createTextNode(P);t=w.createElementNS(n,C,P.is?P:p),l&&(v.__m&&v.__m(e,s),l=!1),s=null}if(C){if(p=C=="template"&&t.content||t,s=C=="textarea"&&P.defaultValue!=null?null:s&&Xe.call(p.childNodes),!l&&s)for(g={},c=0;c<t.attributes.length;c++)g[(_=t.attributes[c]).name]=_.value;for(c in g)_=g[c],c=="dangerouslySetInnerHTML"?h=_:c=="children"||c in P||c=="value"&&"defaultValue"in P||c=="checked"&&"defaultChecked"in P||we(t,c,null,_,n);for(c in P)_=P[c],c=="children"?u=_:c=="dangerouslySetInnerHTML"?f=_:c=="value"?I=_:c=="checked"?y=_:l&&typeof _!="function"||g[c]===_||we(t,c,_,g[c],n);f?(l||h&&(f.__html==h.__html||f.__html==t.innerHTML)||(t.innerHTML=f.__html),e.__k=[]):(h&&(t.textContent=""),(C=="foreignObject"||n=="http://www.w3.org/1998/Math/MathML"&&go.test(C))&&(n="http://www.w3.org/1999/xhtml"),wt(p,u,e,o,i,n,s,a,s?s[0]:o.__k&&oe(o,0),l,d),s&&s.some(ee)),l&&C!="textarea"||(c="value",C=="progress"&&I==null?t.removeAttribute(c):I==null||I===t[c]&&(C!="progress"||I)||we(t,c,I,g[c],n),c="checked",y!=null&&y!=t[c]&&we(t,c,y,g[c],n))}else g===P||l&&t.data==P||(t.data=P);return t}function Ye(t,e,o,i){try{typeof t=="function"?e?e.__x=t(e)||1:i&&(i=i.__c||i.__e)&&(e=i.__x)&&(i.__x=null,typeof e=="function"?e():t(null)):t.current=e}catch(n){v.__e(n,o)}}function Qe(t,e,o){var i,n,s,a;if(v.unmount&&v.unmount(t),!(i=t.ref)||i.current&&i.current!=t.__e||Ye(i,null,e,t),i=t.__c){if(i.componentWillUnmount)try{i.componentWillUnmount()}catch(l){v.__e(l,e)}i.__P=i.__n=null}if(i=t.__k)for(a=0;a<i.length;a++)i[a]&&Qe(i[a],e,typeof t.type!="function"||o&&!t.props.__P);o||((i=t.__c)&&(i=i.__z)&&(n=Ce(i,s=[]))&&(i==t.__e&&s.some(ee),ee(n),ee(i)),ee(t.__e)),t.__e=t.__c=t.__=null}function Co(t,e,o){return this.constructor(t,o)}function et(t,e){var o,i,n,s;v.__&&v.__(t,e),e.nodeType==9&&(e=e.documentElement),i=(o=t&&32&t.__u)?null:e.__k,e.__k=de(k,{children:[t]}),n=[],s=[],Je(e,e.__k,i||Se,Se,e.namespaceURI,i?null:e.firstChild?Xe.call(e.childNodes):null,n,i?i.__e:e.firstChild,o,s),kt(n,e.__k,s),e.__k.props.children=null}v={__e:function(t,e,o,i){for(var n,s,a;e=e.__;)if((n=e.__c)&&(e=n.__v)&&!(1&n.__g)){n.__g|=4;try{if((a=(s=n.constructor)&&s.getDerivedStateFromError)&&n.setState(s.getDerivedStateFromError(t)),n.componentDidCatch&&(n.componentDidCatch(t,i||{}),a=1),a&&8&n.__g)return void(n.__g|=2)}catch(l){t=l}}throw ke=0,t}},mt=0,Ge=function(t){return t!=null&&t.constructor===pe},se.prototype.setState=function(t,e){var o=this.__s;o&&o!=this.state||(o=this.__s=te({},this.state)),typeof t=="function"&&(t=t(te({},o),this.props)),t&&(te(o,t),this.__v&&(e&&this.__k.push(e),ft(this)))},se.prototype.forceUpdate=function(t){this.__v&&(this.__g|=4,t&&this.__h.push(t),ft(this))},se.prototype.render=k,K=[],ke=0,vt=function(t,e){return t.__v.__b-e.__v.__b},xe=Symbol(),_t=/(PointerCapture)$|Capture$/i,Ze=0,ze={},_o=0;var Rt,z,St,ko=Object.is,tt=0,At=[],Pe=[],E=v,It=E.__r,Pt=E.diffed,Et=E.__c,Tt=E.unmount;function it(t){var e=Rt++;E.__h&&E.__h(z,e,tt||t),tt=0;var o=z.__H||(z.__H={__:[],__h:[]});return o.__[e]||(o.__[e]={})}function he(t,e){var o=it(3);!E.__s&&nt(o.__H,e)&&(o.__P=!0,o.__=t,o.u=e,z.__H.__h.push(o))}function ie(t,e){var o=it(4);!E.__s&&nt(o.__H,e)&&(o.__P=!1,o.__=t,o.u=e,z.__h.push(o))}function me(t){return tt=5,Ee(function(){return{current:t}},[])}function Ee(t,e){var o=it(7);return nt(o.__H,e)&&(o.__=t(),o.__H=e),o.__}function Dt(t){for(var e,o=[],i=function(){try{fe(e)}catch(n){t?E.__e(n,{__:(e=e.__P)&&e.__v}):(e.__c=function(){throw n},o.push(e))}};e=Pe.shift();)i();Pe=o}function So(){var t;do for(Dt(1);t=At.shift();){var e=t.__H;if(t.__P&&e)try{e.__h.some(fe),e.__h.some(ot),e.__h=[]}catch(o){e.__h=[],E.__e(o,t.__v)}}while(Pe.length)}E.__k=Dt,E.__r=function(t){It&&It(t);var e=t.__c,o=e.__H;o&&(z==e?e.__h=[]:(o.__h.some(fe),o.__h.some(ot)),o.__h=[],o.__.some(function(i){i.__N&&(i.__=i.__N),i.u=i.__N=void 0})),z=e,Rt=0},E.diffed=function(t){Pt&&Pt(t);var e=t.__c;e&&e.__H&&(e.__H.__h.length&&Mt(At.push(e)),e.__H.__.some(function(o){o.u&&(o.__H=o.u)})),z=null},E.__c=function(t,e){e.some(function(o){try{o.__h.some(fe),o.__h=o.__h.filter(function(i){return!i.__||ot(i)})}catch(i){o.__h=[function(){throw i}]}}),Et&&Et(t,e)},E.unmount=function(t){Tt&&Tt(t);var e,o,i=t.__c;i&&i.__H&&(i.__H.__.some(function(n){try{if(n.__P&&n.__c){if(o===void 0){for(o=t.__;o&&(!o.__c||!o.__c.__P);)o=o.__;o=o&&o.__c}n.__P=o,Mt(Pe.push(n))}else fe(n)}catch(s){e=s}}),i.__H=void 0,e&&E.__e(e,i.__v))};var Lt=typeof requestAnimationFrame=="function";function Io(t){var e=function(){clearTimeout(o),Lt&&cancelAnimationFrame(i),setTimeout(t)},o=setTimeout(e,35),i=Lt&&requestAnimationFrame(e)}function Mt(t){t!=1&&St==E.requestAnimationFrame||((St=E.requestAnimationFrame)||Io)(So)}function fe(t){var e=t.__c;typeof e=="function"&&(t.__c=void 0,e())}function ot(t){t.__c=t.__()}function nt(t,e){return!t||t.length!=e.length||e.some(function(o,i){return!ko(o,t[i])})}var Po=Symbol.for("preact-signals");function Re(){if(U>1)U--;else{var t,e=!1;for((function(){var n=Le;for(Le=void 0;n!==void 0;){var s=n.S;if(s.v===n.v)for(var a=s.t;a!==void 0;a=a.x)a.i===n.i&&(a.i=s.i);n=n.o}})();_e!==void 0;){var o=_e;for(_e=void 0,Te++;o!==void 0;){var i=o.u;if(o.u=void 0,o.f&=-3,!(8&o.f)&&Ot(o))try{o.c()}catch(n){e||(t=n,e=!0)}o=i}}if(Te=0,U--,e)throw t}}function A(t){if(U>0)return t();rt=++Eo,U++;try{return t()}finally{Re()}}var ve,x=void 0;function q(t){var e=x,o=ve;x=void 0,ve=void 0;try{return t()}finally{x=e,ve=o}}var _e=void 0,U=0,Te=0,Eo=0,rt=0,Le=void 0,Me=0;function Nt(t){if(x!==void 0){var e=t.n;if(e===void 0||e.t!==x)return e={i:0,S:t,p:x.s,n:void 0,t:x,e:void 0,x:void 0,r:e},x.s!==void 0&&(x.s.n=e),x.s=e,t.n=e,32&x.f&&t.S(e),e;if(e.i===-1)return e.i=0,e.n!==void 0&&(e.n.p=e.p,e.p!==void 0&&(e.p.n=e.n),e.p=x.s,e.n=void 0,x.s.n=e,x.s=e),e}}function S(t,e){this.v=t,this.i=0,this.n=void 0,this.t=void 0,this.l=0,this.W=e?.watched,this.Z=e?.unwatched,this.name=e?.name}S.prototype.brand=Po;S.prototype.h=function(){return!0};S.prototype.S=function(t){var e=this,o=this.t;o!==t&&t.e===void 0&&(t.x=o,this.t=t,o!==void 0?o.e=t:q(function(){var i;(i=e.W)==null||i.call(e)}))};S.prototype.U=function(t){var e=this;if(this.t!==void 0){var o=t.e,i=t.x;o!==void 0&&(o.x=i,t.e=void 0),i!==void 0&&(i.e=o,t.x=void 0),t===this.t&&(this.t=i,i===void 0&&q(function(){var n;(n=e.Z)==null||n.call(e)}))}};S.prototype.subscribe=function(t){var e=this;return B(function(){var o=e.value;q(function(){return t(o)})},{name:"sub"})};S.prototype.valueOf=function(){return this.value};S.prototype.toString=function(){return this.value+""};S.prototype.toJSON=function(){return this.value};S.prototype.peek=function(){var t=this;return q(function(){return t.value})};Object.defineProperty(S.prototype,"value",{get:function(){var t=Nt(this);return t!==void 0&&(t.i=this.i),this.v},set:function(t){if(t!==this.v){if(Te>100)throw new Error("Cycle detected");(function(o){U!==0&&Te===0&&o.l!==rt&&(o.l=rt,Le={S:o,v:o.v,i:o.i,o:Le})})(this),this.v=t,this.i++,Me++,U++;try{for(var e=this.t;e!==void 0;e=e.x)e.t.N()}finally{Re()}}}});function m(t,e){return new S(t,e)}function Ot(t){for(var e=t.s;e!==void 0;e=e.n)if(e.S.i!==e.i||!e.S.h()||e.S.i!==e.i)return!0;return!1}function $t(t){for(var e=t.s;e!==void 0;e=e.n){var o=e.S.n;if(o!==void 0&&(e.r=o),e.S.n=e,e.i=-1,e.n===void 0){t.s=e;break}}}function Ht(t){for(var e=t.s,o=void 0;e!==void 0;){var i=e.p;e.i===-1?(e.S.U(e),i!==void 0&&(i.n=e.n),e.n!==void 0&&(e.n.p=i)):o=e,e.S.n=e.r,e.r!==void 0&&(e.r=void 0),e=i}t.s=o}function ne(t,e){S.call(this,void 0,e),this.x=t,this.s=void 0,this.g=Me-1,this.f=4}ne.prototype=new S;ne.prototype.h=function(){if(this.f&=-3,1&this.f)return!1;if((36&this.f)==32||(this.f&=-5,this.g===Me))return!0;if(this.g=Me,this.f|=1,this.i>0&&!Ot(this))return this.f&=-2,!0;var t=x;try{$t(this),x=this;var e=this.x();(16&this.f||this.v!==e||this.i===0)&&(this.v=e,this.f&=-17,this.i++)}catch(o){this.v=o,this.f|=16,this.i++}return x=t,Ht(this),this.f&=-2,!0};ne.prototype.S=function(t){if(this.t===void 0){this.f|=36;for(var e=this.s;e!==void 0;e=e.n)e.S.S(e)}S.prototype.S.call(this,t)};ne.prototype.U=function(t){if(this.t!==void 0&&(S.prototype.U.call(this,t),this.t===void 0)){this.f&=-33;for(var e=this.s;e!==void 0;e=e.n)e.S.U(e)}};ne.prototype.N=function(){if(!(2&this.f)){this.f|=6;for(var t=this.t;t!==void 0;t=t.x)t.t.N()}};Object.defineProperty(ne.prototype,"value",{get:function(){if(1&this.f)throw new Error("Cycle detected");var t=Nt(this);if(this.h(),t!==void 0&&(t.i=this.i),16&this.f)throw this.v;return this.v}});function L(t,e){return new ne(t,e)}function Bt(t){var e=t.j;if(t.j=void 0,typeof e=="function"){U++;var o=x;x=void 0;try{e()}catch(i){throw t.x=void 0,t.f&=-2,t.f|=8,st(t),i}finally{x=o,Re()}}}function st(t){for(var e=t.s;e!==void 0;e=e.n)e.S.U(e);t.s=void 0,Bt(t)}function To(t){if(x!==this)throw new Error("Out-of-order effect");Ht(this),x=t,this.f&=-2;try{8&this.f&&st(this)}finally{Re()}}function ae(t,e){this.x=t,this.j=void 0,this.s=void 0,this.u=void 0,this.f=32,this.name=e?.name,ve&&ve.push(this)}ae.prototype.c=function(){var t=this.S();try{if(8&this.f||this.x===void 0)return;var e=this.x();typeof e=="function"&&(this.j=e)}finally{t()}};ae.prototype.S=function(){if(1&this.f)throw new Error("Cycle detected");this.f|=1,this.f&=-9,Bt(this),$t(this),U++;var t=x;return x=this,To.bind(this,t)};ae.prototype.N=function(){2&this.f||(this.f|=2,this.u=_e,_e=this)};ae.prototype.d=function(){this.x=void 0,this.f|=8,1&this.f||st(this)};ae.prototype.dispose=function(){this.d()};function B(t,e){var o=new ae(t,e);try{o.c()}catch(n){throw o.d(),n}var i=o.d.bind(o);return i[Symbol.dispose]=i,i}var Vt,De,Ae,Mo=typeof window<"u"&&!!window.__PREACT_SIGNALS_DEVTOOLS__;var Ft=[];B(function(){Vt=this.N})();function re(t,e){v[t]=e.bind(null,v[t]||function(){})}function ge(t){if(Ae){var e=Ae;Ae=void 0,e()}Ae=t&&t.S()}function Ut(t){var e=this,o=t.data,i=T(o);i.name="ReactiveDom",i.value=o;var n=Ee(function(){for(var l=e,d=e.__v;d=d.__;)if(d.__c){d.__c.__$f|=4;break}var p=L(function(){var u=i.value.value;return u===0?0:u===!0?"":u||""}),c=L(function(){return!Array.isArray(p.value)&&!Ge(p.value)}),f=B(function(){if(this.N=qt,c.value){var u=p.value;l.__v&&l.__v.__e&&l.__v.__e.nodeType===3&&(l.__v.__e.data=u)}}),h=e.__$u.d;return e.__$u.d=function(){f(),h.call(this)},[c,p]},[]),s=n[0],a=n[1];return s.value?a.peek():a.value}Ut.displayName="ReactiveTextNode";Object.defineProperties(S.prototype,{constructor:{configurable:!0,value:bt(k,null).constructor},type:{configurable:!0,value:Ut},props:{configurable:!0,get:function(){var t=this;return{data:{get value(){return t.value}}}}},__b:{configurable:!0,value:1}});re("__b",function(t,e){if(ge(),De=void 0,typeof e.type=="string"){var o,i=e.props;for(var n in i)if(n!=="children"){var s=i[n];s instanceof S&&(o||(e.__np=o={}),o[n]=s,i[n]=s.peek())}}t(e)});re("__r",function(t,e){if(t(e),e.type!==k){ge();var o,i=e.__c;i&&(i.__$f&=-2,(o=i.__$u)===void 0&&(i.__$u=o=(function(n,s){var a;return B(function(){a=this},{name:s}),a.c=n,a})((function(n){return function(){var s;Mo&&((s=this.y)==null||s.call(this)),n.__$f|=1,n.setState({})}})(i),typeof e.type=="function"?e.type.displayName||e.type.name:""))),De=i,ge(o)}});re("__e",function(t,e,o,i){ge(),De=void 0,t(e,o,i)});re("diffed",function(t,e){ge(),De=void 0;var o;if(typeof e.type=="string"&&(o=e.__e)){var i=e.__np,n=e.props,s=o.U;if(s)for(var a in s){var l=s[a];l===void 0||i&&a in i||(l.d(),s[a]=void 0)}if(i){s||(s={},o.U=s);for(var d in i){var p=s[d],c=i[d];p===void 0?(p=Ro(o,d,c,n),s[d]=p):p.o(c,n)}}}t(e)});function Ro(t,e,o,i){var n=e in t&&t.ownerSVGElement===void 0,s=m(o);return{o:function(a,l){s.value=a,i=l},d:B(function(){this.N=qt;var a=s.value.value;i[e]!==a&&(i[e]=a,n?t[e]=a:a!=null&&(a!==!1||e[4]==="-")?t.setAttribute(e,a):t.removeAttribute(e))})}}re("unmount",function(t,e){if(typeof e.type=="string"){var o=e.__e;if(o){var i=o.U;if(i){o.U=void 0;for(var n in i){var s=i[n];s&&s.d()}}}var a=e.__np;if(a){var l=e.props;for(var d in a)l[d]=a[d]}e.__np=void 0}else{var p=e.__c;if(p){p.__$f|=8;var c=p.__$u;c&&(p.__$u=void 0,c.d());var f=p.__$m;if(f){p.__$m=void 0;for(var h;h=f.pop();)h[Symbol.dispose]&&h[Symbol.dispose]()}}}t(e)});re("__k",function(t){return q(t)});re("__h",function(t,e,o,i){i<3&&(e.__$f|=2),t(e,o,i)});se.prototype.shouldComponentUpdate=function(t,e){if(this.__R)return!0;var o=this.__$u,i=o&&o.s!==void 0;for(var n in e)return!0;if(this.__f||typeof this.u=="boolean"&&this.u===!0){var s=2&this.__$f;if(!(i||s||4&this.__$f)||1&this.__$f)return!0}else if(!(i||4&this.__$f)||3&this.__$f)return!0;for(var a in t)if(a!=="__source"&&t[a]!==this.props[a])return!0;for(var l in this.props)if(!(l in t))return!0;return!1};function T(t,e){return Ee(function(){return m(t,e)},[])}var Ao=function(t){queueMicrotask(function(){queueMicrotask(t)})};function Do(){A(function(){for(var t;t=Ft.shift();)Vt.call(t)})}function qt(){Ft.push(this)===1&&(v.requestAnimationFrame||Ao)(Do)}var Wt="audit:";var be=class extends Error{};function jt(t){return async(e,o,i=6e4)=>{let n=await t({method:e,...o},AbortSignal.timeout(i)).catch(s=>{throw new be("Python did not reply.",{cause:s})});if("error"in n)throw new Error(n.error);return n.result}}function V(t){return t instanceof Error?t.message:String(t)}var H=6,No=24;function le({start:t,stop:e}){return Array.from({length:Math.max(0,e-t)},(o,i)=>t+i)}var Ne=class{constructor(e){this.getTileSide=e}getTileSide;width=m(0);height=m(0);scrollTop=m(0);columnCount=L(()=>Math.max(1,Math.round(this.width.value/(this.getTileSide()+H))));columnWidth=L(()=>Math.floor((this.width.value-H)/this.columnCount.value));rowHeight=L(()=>Math.max(1,this.columnWidth.value+No));getVisibleRange(){let e=Math.ceil((this.scrollTop.value-H)/this.rowHeight.value),o=Math.floor((this.scrollTop.value+this.height.value)/this.rowHeight.value);return this.convertRows(e,Math.max(o,e+1))}getRenderedRange(){let e=Math.floor(this.scrollTop.value/this.rowHeight.value);return this.convertRows(e-1,e+2*Math.ceil(this.height.value/this.rowHeight.value))}revealIndex(e){let o=this.getTop(e),i=o+this.rowHeight.value+H-this.height.value;this.scrollTo(Math.min(o,Math.max(i,this.scrollTop.value)))}scrollToIndex(e){this.scrollTo(this.getTop(e))}getTop(e){return Math.floor(e/this.columnCount.value)*this.rowHeight.value}scrollTo(e){this.scrollTop.value=e}convertRows(e,o){return{start:Math.max(0,e)*this.columnCount.value,stop:o*this.columnCount.value}}};var Oe=class{cursor=m(0);indices=m(new Set([0]));isAutomatic=!0;anchor=0;selectOne(e,o=!1){this.anchor=e,this.setSelection(e,[e]),this.isAutomatic=o}extendTo(e){let o=Math.min(this.anchor,e),i=Math.abs(this.anchor-e)+1;this.setSelection(e,Array.from({length:i},(n,s)=>o+s))}toggleIndex(e){let o=new Set(this.isAutomatic?[]:this.indices.value);o.delete(e)||o.add(e),this.anchor=e,this.setSelection(e,o)}setSelection(e,o){this.isAutomatic=!1,A(()=>{this.cursor.value=e,this.indices.value=new Set(o)})}};var G=class{constructor(e){this.labels=e}labels;items=m([]);placeholderCount=m(0);isLoading=m(!1);error=m(null);tileSide=m(104);selection=new Oe;viewport=new Ne(()=>this.tileSide.value);loadCount=0;advanceCursor(e){this.selection.isAutomatic=!0}advanceAfterConfirm(e){this.advanceCursor(e)}listConfirmableIndices(){return this.listSelectedIndices().filter(e=>this.items.value[e]?.suggestion)}listSelectedIndices(){return[...this.selection.indices.value].filter(e=>e<this.items.value.length)}selectAll(){let e=le(this.viewport.getVisibleRange()).filter(o=>this.isSelectable(o));this.selection.setSelection(e[0]??0,e)}moveCursor(e,o=!1){let i=Math.max(0,Math.min(e,this.items.value.length-1));o?this.selection.extendTo(i):this.selection.selectOne(i),this.viewport.revealIndex(i)}isSelectable(e){return e<this.items.value.length}needsLabel(e){let o=this.items.value[e];return o!==void 0&&this.labels.needsLabel(o.id)}clearItems(){this.loadCount++,A(()=>{this.isLoading.value=!1,this.placeholderCount.value=0,this.items.value=[],this.selection.selectOne(0,!0),this.viewport.scrollToIndex(0)})}replaceItems(e){return this.clearItems(),this.appendItems(e)}async appendItems(e){let o=++this.loadCount;this.isLoading.value=!0;let i=[],n=null;try{await this.labels.waitForWrites(),i=await e()}catch(s){n=V(s)}o===this.loadCount&&A(()=>{this.items.value=[...this.items.value,...i],this.error.value=n,this.placeholderCount.value=0,this.isLoading.value=!1})}};var D=class extends G{constructor(o,i,n){super(o);this.client=i;this.thumbnails=n;this.isOutdated.subscribe(s=>{s&&this.modelVersion.value!==void 0&&!this.items.value.length&&this.open()})}client;thumbnails;title="Review";className=m(null);isAscending=m(!1);predictedCounts=L(()=>new Map(this.labels.status.value?.model.predicted_counts));isOutdated=L(()=>this.modelVersion.value!==this.labels.status.value?.model.version);modelVersion=m(void 0);open(){let o=this.predictedCounts.value,i=this.className.value;this.showClass(i!==null&&o.has(i)?i:[...o.keys()][0]??null)}showClass(o){this.className.value=o,this.modelVersion.value=this.labels.status.value?.model.version;let i=this.isAscending.value;this.replaceItems(async()=>o===null?[]:this.client("list_predictions",{class_name:o,is_ascending:i}))}showAdjacentClass(o){let i=[...this.predictedCounts.value.keys()];this.showClass(i.at((i.indexOf(this.className.value??"")+o)%i.length)??null)}listConfirmableIndices(){return le(this.viewport.getVisibleRange()).filter(o=>{let i=this.items.value[o];return i&&this.labels.needsLabel(i.id)&&this.thumbnails.getImage(i.id)?.url})}advanceAfterConfirm(){let{start:o}=this.viewport.getVisibleRange(),i=this.items.value.findIndex(({id:n},s)=>s>=o&&this.labels.needsLabel(n)&&!this.thumbnails.getImage(n)?.error);if(i<0){this.showAdjacentClass(1);return}this.selection.selectOne(i,!0),this.viewport.scrollToIndex(i)}};var Kt=[[["1","2","\u2026"],"Label the selection with that class"],[["/"],"Find a class by name, or add one"],[["Enter"],"Accept the suggestion. In Review, confirm the whole screen"],[["-"],"Skip the selection"],[["Delete"],"Remove the selection's labels"],[["Space"],"Enlarge the image"],[["\u2190","\u2191","\u2193","\u2192"],"Move. With Shift, select a range"],[["Ctrl","A"],"Select all on the screen"],[["Ctrl","Z"],"Undo. With Shift, redo"],[["[","]"],"Previous or next class, in Review"],[[",","."],"Previous or next view"],[["<",">"],"Smaller or larger tiles"],[["*"],"Stretch the contrast of dark or faint images"],[["?"],"This list"]];function zt(t,e){let o=e.composedPath()[0],i=o.matches("input, select"),n=o.matches("button")&&(e.key==="Enter"||e.key===" "),s=t.dialog.value!==null&&t.dialog.value.type!=="viewer";if(e.stopPropagation(),i||n||s)return;let a=(e.ctrlKey||e.metaKey)&&!e.getModifierState("AltGraph"),l=a?Oo(t,e):$o(t,e);if(!l){!a&&e.key.length===1&&!t.classes.names.value.length&&t.searchElement?.focus();return}e.preventDefault(),l()}function Oo(t,e){return{a:()=>t.view.value.selectAll(),z:()=>e.shiftKey?t.redoEdit():t.undoEdit(),y:()=>t.redoEdit()}[e.key.toLowerCase()]}function $o(t,e){let o=t.view.value,{start:i,stop:n}=o.viewport.getVisibleRange(),s=o.viewport.columnCount.value,a=c=>()=>o.moveCursor(o.selection.cursor.value+c,e.shiftKey),l=c=>()=>e.repeat||c(),d={ArrowLeft:a(-1),ArrowRight:a(1),ArrowUp:a(-s),ArrowDown:a(s),PageUp:a(i-n),PageDown:a(n-i),Home:a(-1/0),End:a(1/0),Enter:l(()=>t.confirmSuggestions()),"-":l(()=>t.labelSelection("")),Delete:()=>t.labelSelection(null),Backspace:()=>t.labelSelection(null)," ":()=>t.dialog.value=t.dialog.value||!o.items.value.length?null:{type:"viewer"},"*":()=>t.thumbnails.toggleEnhancement(),"?":()=>t.dialog.value={type:"help"},"/":()=>t.searchElement?.focus(),"[":()=>o instanceof D&&o.showAdjacentClass(-1),"]":()=>o instanceof D&&o.showAdjacentClass(1),",":()=>t.showAdjacentView(-1),".":()=>t.showAdjacentView(1),"<":()=>t.scaleTiles(.8),">":()=>t.scaleTiles(1.25)},p=e.altKey?void 0:t.classes.findNameByShortcut(e.key);return p===void 0?d[e.key]:l(()=>t.labelSelection(p))}function O(t,e){return`${t.toLocaleString("en")} ${e}${t===1?"":"s"}`}function Gt(t){return`${Math.min(99,Math.round(100*t))}%`}var Ho=Symbol.for("pv"),Bo=0;function r(t,e,o,i,n,s){e||(e={});var a,l,d=e;if("ref"in d&&typeof t!="function")for(l in d={},e)l=="ref"?a=e[l]:d[l]=e[l];var p={type:t,props:d,key:o,ref:a,__k:null,__:null,__b:0,__e:null,__c:null,constructor:Ho,__v:--Bo,__i:-1,__u:0};return(n||s)&&(p.__source=n,p.__self=s),v.vnode&&v.vnode(p),p}var Vo={undo:"M9 14 4 9l5-5M4 9h10a6 6 0 0 1 0 12h-3",redo:"m15 14 5-5-5-5m5 5H10a6 6 0 0 0 0 12h3",theme:"M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5Z",help:"M8.5 8.5a3.5 3.5 0 1 1 5.5 2.9c-1.2.8-2 1.4-2 3.1M12 19v.1",edit:"m4 20 1-4L16 5l3 3L8 19Z",enlarge:"M14 4h6v6M10 20H4v-6M20 4l-6 6M4 20l6-6",close:"M6 6l12 12M18 6 6 18",contrast:"M12 4a8 8 0 1 0 0 16 8 8 0 0 0 0-16Zm0 0v16m2-15v14m2-13v12m2-10v8",refresh:"M20 12a8 8 0 1 1-2.5-5.8M19 3v4h-4",smaller:"M6 12h12",larger:"M6 12h12M12 6v12"};function R({name:t}){return r("svg",{viewBox:"0 0 24 24","aria-hidden":"true",children:r("path",{d:Vo[t]})})}function b({page:t,onClick:e,label:o,shortcut:i,isCurrent:n,children:s,...a}){return r("button",{type:"button",title:o,"aria-label":o,"aria-current":n,onClick:d=>{d.detail>0&&t.focusGrid(),e()},...a,children:[s,i&&r("kbd",{children:i})]})}function Zt({page:t}){let e=t.view.value,o=e.listSelectedIndices().length,i=e.listConfirmableIndices().length,n=e.items.value[e.selection.cursor.value],s=n&&t.thumbnails.getImage(n.id)?.name,a=e instanceof D?`Confirm ${O(i,"image")}`:"Accept suggestion";return r("div",{class:"action-bar",children:[r("span",{class:"muted file-name",children:o===1?s:`${o} selected`}),r(b,{page:t,onClick:()=>e.selectAll(),children:"Select all"}),r(b,{page:t,shortcut:"Space",disabled:!n,onClick:()=>t.dialog.value={type:"viewer"},children:"Enlarge"}),r(b,{page:t,shortcut:"Del",disabled:!o,onClick:()=>t.labelSelection(null),children:"Unlabel"}),r(b,{page:t,shortcut:"-",disabled:!o,onClick:()=>t.labelSelection(""),children:"Skip"}),r(b,{page:t,class:"primary",shortcut:"Enter",disabled:!i,onClick:()=>t.confirmSuggestions(),children:a})]})}function $e(t,e){return Object.fromEntries(t.map(o=>[o,e]))}var He=class{constructor(e,o){this.labels=e;this.classes=o}labels;classes;undoStack=m([]);redoStack=m([]);async setLabels(e){this.pushEdit({before:await this.labels.writeLabels(e),after:e})}async replaceClass(e,o){await this.labels.waitForWrites();let i=[...this.labels.saved.value].filter(([,p])=>p===e).map(([p])=>p),n=this.classes.names.value,a=o!==null&&!n.includes(o)?n.with(n.indexOf(e),o):n.filter(p=>p!==e),l=$e(i,o),d=await this.labels.writeLabels(l,$e(i,e));this.classes.names.value=a,this.pushEdit({before:d,after:l,classNames:{before:n,after:a}})}undoEdit(){return this.replayEdit(this.undoStack,this.redoStack,"after","before")}redoEdit(){return this.replayEdit(this.redoStack,this.undoStack,"before","after")}pushEdit(e){A(()=>{this.undoStack.value=[...this.undoStack.value,e],this.redoStack.value=[]})}async replayEdit(e,o,i,n){await this.labels.waitForWrites();let s=e.value.at(-1);if(!s)return[];e.value=e.value.slice(0,-1);let a=await this.labels.writeLabels(s[n],s[i]).catch(l=>{throw e.value=[...e.value,s],l});if(o.value=[...o.value,s],s.classNames){let l=s.classNames[i],d=this.classes.names.value.filter(p=>!l.includes(p));this.classes.names.value=[...new Set([...s.classNames[n],...d])]}return Object.keys(a)}};function Xt({page:t}){let e=t.labels.status.value,o=e?.removed_labels??{},i=Object.keys(o),n=()=>t.reportFailure(t.labels.writeLabels(o,$e(i,null)));return r("div",{class:"alerts",role:"alert",children:[!t.labels.isConnected.value&&r("p",{class:"alert",children:r("span",{children:[r("strong",{children:"Connection lost."})," Every label shown is saved, and labelling is paused. If Python has stopped, start it again and open the new page."]})}),t.writeError.value&&r("p",{class:"alert",children:[r("span",{children:[r("strong",{children:"Not saved."})," ",t.writeError.value]}),r(b,{page:t,onClick:()=>t.writeError.value=null,children:"Dismiss"})]}),e?.error&&r("p",{class:"alert",children:e.error}),i.length>0&&r("p",{class:"alert warning",children:[r("span",{children:["Another program removed ",O(i.length,"label")," from the label file."]}),r(b,{page:t,onClick:n,children:"Restore"}),r(b,{page:t,onClick:()=>t.reportFailure(t.client("dismiss_removed_labels",{})),children:"Dismiss"})]})]})}function $({page:t,title:e,children:o,...i}){let n=me(null),s=()=>t.dialog.value=null;return ie(()=>{let a=n.current;return a.showModal(),(a.querySelector("input")??a).focus(),()=>{a.close(),t.focusGrid()}},[]),r("dialog",{ref:n,tabIndex:-1,"aria-label":e,onCancel:s,...i,children:[r("div",{class:"dialog-title",children:[r("h2",{children:e}),r("button",{type:"button",class:"icon","aria-label":"Close",onClick:s,children:r(R,{name:"close"})})]}),o]})}function ye({image:t,caption:e}){return r("figure",{children:[r("img",{src:t.url,alt:e}),r("figcaption",{class:"name",children:e})]})}function ue({load:t,waitingText:e,children:o}){let i=T(null);return he(()=>{t().then(n=>i.value={result:n},n=>i.value={error:V(n)})},[]),i.value?"error"in i.value?r("p",{class:"error",children:i.value.error}):o(i.value.result):r("p",{class:"muted",children:e})}function Jt({page:t}){return r($,{page:t,title:"New images",children:r(ue,{load:()=>t.client("add_images",{},36e5),waitingText:"Embedding the directory's new images\u2026",children:({added_count:e,is_drifted:o,drifted_images:i})=>r(k,{children:[r("p",{children:["Added ",O(e,"image"),". ",o===!1&&"They are like the earlier ones.",o&&"They differ from the earlier ones, so label some and measure again. These show it most:"]}),r("div",{class:"figures",children:i.map(n=>r(ye,{image:n,caption:n.name},n.name))})]})})})}function Yt({page:t,className:e}){let o=T(e),i=t.classes.findName(o.value),n=i===e?void 0:i,s=n??o.value.trim(),a=t.labels.counts.value.get(e)??0,l=p=>{t.dialog.value=null,t.reportFailure(t.editor.replaceClass(e,p))},d=p=>{p.preventDefault(),l(s)};return r($,{page:t,title:`Class \u201C${e}\u201D`,children:r("form",{onSubmit:d,children:[r("p",{class:"muted",children:"Type a new name, or another class's name to merge the two. Undo takes any of this back."}),r("input",{"aria-label":"Class name",list:"class-names",maxLength:200,value:o.value,onFocus:p=>p.currentTarget.select(),onInput:p=>o.value=p.currentTarget.value}),r("datalist",{id:"class-names",children:t.classes.names.value.map(p=>p!==e&&r("option",{value:p},p))}),r("div",{class:"buttons",children:[r("button",{type:"button",class:"danger",onClick:()=>l(null),children:["Delete class and ",O(a,"label")]}),r("span",{class:"spacer"}),r("button",{type:"submit",class:"primary",disabled:!s||s===e,children:n?`Merge into \u201C${n}\u201D`:"Rename"})]})]})})}var Fo=5;function Uo(t,e){let o=n=>n.toLowerCase().indexOf(e.toLowerCase()),i=t.classes.names.value.filter(n=>o(n)>=0).sort((n,s)=>o(n)-o(s)||n.length-s.length).map(n=>({text:n,run:()=>t.labelSelection(n)}));if(t.classes.findName(e))return i;if(t.view.value.listSelectedIndices().length){let n=()=>{t.classes.addNames([e]),t.labelSelection(e)};i.push({text:`Label as new class \u201C${e}\u201D`,run:n})}return[...i,{text:`Only add the class \u201C${e}\u201D`,run:()=>t.classes.addNames([e])}]}function Qt({page:t}){let e=T(""),o=T(0),i=e.value.trim()?Uo(t,e.value.trim()):[],n=t.classes.names.value.length>0,s=l=>{l?.run(),e.value="",t.focusGrid()},a=l=>{if(!l.isComposing){if(l.key==="Enter")s(i[o.value]);else if(l.key==="Escape")s();else if(l.key==="ArrowDown")o.value=Math.min(o.value+1,i.length-1);else if(l.key==="ArrowUp")o.value=Math.max(o.value-1,0);else return;l.preventDefault()}};return r("aside",{"aria-label":"Classes",children:[r("label",{class:"search",children:[r("input",{ref:l=>{t.searchElement=l},"aria-label":"Find or add a class",placeholder:n?"Find or add a class":"Name the first class",autocomplete:"off",maxLength:200,value:e.value,onInput:l=>{e.value=l.currentTarget.value,o.value=0},onKeyDown:a}),r("kbd",{children:"/"})]}),r("ul",{children:[i.map((l,d)=>r("li",{children:r(b,{page:t,class:"option",isCurrent:d===o.value,onClick:()=>s(l),children:l.text})},l.text)),!i.length&&t.classes.names.value.map(l=>r(qo,{page:t,name:l},l)),!i.length&&t.classes.names.value.length<Fo&&r("li",{class:"hint",children:n?"Press a class's key to label the selected image, or / to name another class.":"Type what the selected image shows, and press Enter."})]}),r(Wo,{page:t})]})}function qo({page:t,name:e}){return r("li",{class:"class-row",style:t.classes.getColorStyle(e),children:[r(b,{page:t,class:"class",label:`Label as ${e}`,onClick:()=>t.labelSelection(e),children:[r("kbd",{children:t.classes.getShortcut(e)}),r("span",{class:"name",children:e}),r("span",{class:"count",children:(t.labels.counts.value.get(e)??0).toLocaleString("en")})]}),r(b,{page:t,class:"icon",label:`Rename, merge or delete ${e}`,onClick:()=>t.dialog.value={type:"class",className:e},children:r(R,{name:"edit"})})]})}function Wo({page:t}){let{status:e,saved:o,counts:i,auditCount:n,pendingWrites:s}=t.labels;if(!e.value)return null;let{model:a,label_path:l}=e.value,d=o.value.size-(i.value.get("")??0)-n.value,p=a.predicted_counts.length?"Model is up to date":"A model needs two classes";return r("footer",{children:[r("p",{title:l,children:[O(d,"label")," ",s.value.length?"saving to":"in"," ",l.split(/[\\/]/).at(-1),n.value>0&&`, and ${n.value} in the audit`]}),r("p",{class:a.error?"error":"muted",children:a.error??(a.is_training?"Training\u2026":p)})]})}var Z=class extends G{constructor(o,i){super(o);this.classes=i}classes;title="Your labels";filter=m("all");open(){this.replaceItems(async()=>this.listItems())}listLikelyMistakes(){let o=this.labels.saved.value;return(this.labels.status.value?.model.likely_mistakes??[]).filter(({id:n,suggestion:s})=>o.get(n)&&o.get(n)!==s)}listItems(){let o=this.filter.value,i=this.listLikelyMistakes();if(o==="mistakes")return i;let n=new Map(i.map(l=>[l.id,l])),s=Map.groupBy(this.labels.saved.value,([,l])=>l),a=o==="skipped"?"":o.slice(6);return(o==="all"?this.classes.names.value:[a]).flatMap(l=>s.get(l)??[]).map(([l])=>n.get(l)??{id:l})}};var jo=12,X=class extends G{constructor(o,i){super(o);this.client=i;this.tileSide.value=176}client;open(){this.advanceCursor([this.selection.cursor.value-1])}advanceCursor(o){let i=Math.max(-1,...o),n=[...this.items.value.keys()].filter(a=>this.needsLabel(a)),s=n.find(a=>a>i)??n[0];if(s===void 0){this.loadRound();return}this.selection.selectOne(s,!0),this.viewport.revealIndex(s)}isSelectable(o){return this.needsLabel(o)}async loadRound(){if(this.isLoading.value)return;let o=this.items.value.length,i=this.viewport.columnCount.value,n=i*Math.ceil((o+jo)/i);this.placeholderCount.value=n-o,this.selection.selectOne(o,!0),this.viewport.revealIndex(n-1),this.viewport.revealIndex(o),await this.appendItems(async()=>(await this.fetchRound(n-o)).filter(({id:a})=>!this.items.value.some(l=>l.id===a)))}};var J=class extends X{title="Find";className=m(null);searchClass(e){this.className.value=e,this.clearItems(),this.open()}async fetchRound(e){let o=this.className.value;return o===null?[]:this.client("find_images",{class_name:o,count:e})}};function W(t){return r("div",{class:"notice",role:"status",children:[t.isBusy&&r("span",{class:"spinner"}),r("h2",{children:t.title}),r("p",{children:t.children})]})}function eo({page:t,view:e,index:o}){let{viewport:i,selection:n}=e,s=i.columnWidth.value,a={left:`${H+o%i.columnCount.value*s}px`,top:`${H+i.getTop(o)}px`,width:`${s-H}px`,height:`${i.rowHeight.value-H}px`},l=e.items.value[o];if(!l)return r("div",{class:"tile placeholder",style:a});let d=t.thumbnails.getImage(l.id),p=t.labels.saved.value.get(l.id),c=()=>{n.selectOne(o),t.dialog.value={type:"viewer"}},f=h=>{let u=h.target;t.focusGrid(),u.closest(".enlarge")?c():h.shiftKey?n.extendTo(o):h.ctrlKey||h.metaKey?n.toggleIndex(o):u.closest(".suggestion")?t.confirmSuggestion(o):h.pointerType==="touch"?n.toggleIndex(o):n.selectOne(o)};return r("div",{id:`tile-${o}`,class:`tile ${p===void 0?"":p===""?"skipped":"labeled"}`,style:{...a,...p&&t.classes.getColorStyle(p)},role:"option",title:d?.name,"aria-selected":n.indices.value.has(o),onClick:f,onDblClick:h=>h.target.closest(".picture")&&c(),children:[r("div",{class:"picture",children:[d?.url&&r("img",{src:d.url,alt:d.name,draggable:!1}),d?.error&&r("span",{class:"error",children:d.error}),r("span",{class:"enlarge",children:r(R,{name:"enlarge"})}),p&&l.suggestion&&l.confidence===void 0&&l.suggestion!==p&&r("span",{class:"suggestion mistake",children:[l.suggestion,"?"]})]}),r(lt,{page:t,item:l})]})}function lt({page:t,item:e}){let o=t.labels.saved.value.get(e.id);return t.labels.isPending(e.id)?r("span",{class:"caption muted",children:"Saving\u2026"}):o===""?r("span",{class:"caption muted",children:"Skipped"}):o?r("span",{class:"caption label",style:t.classes.getColorStyle(o),children:r("span",{class:"name",children:o})}):e.suggestion?r("span",{class:"caption suggestion",style:t.classes.getColorStyle(e.suggestion),children:[r("span",{class:"name",children:[e.suggestion,"?"]}),e.confidence!==void 0&&r("span",{class:"count",children:Gt(e.confidence)})]}):r("span",{class:"caption"})}function to({page:t,view:e,takesFocus:o}){let i=me(null),{viewport:n}=e,s=e.items.value,a=s.length+e.placeholderCount.value,l=n.scrollTop.value,{start:d,stop:p}=n.getRenderedRange(),c=le({start:d,stop:Math.min(p,a)});return ie(()=>{let f=i.current,h=()=>{f.clientWidth&&(n.width.value=f.clientWidth,n.height.value=f.clientHeight)},u=new ResizeObserver(h);return u.observe(f),h(),t.gridElement=f,o&&t.focusGrid(),e.open(),()=>u.disconnect()},[e]),ie(()=>{let f=i.current;f.scrollTop!==l&&(f.scrollTop=l,n.scrollTop.value=f.scrollTop)},[l,a]),ie(()=>t.thumbnails.requestImages(s.slice(d,p).map(({id:f})=>f)),[s,d,p]),r("div",{class:"grid-frame",children:[r("div",{ref:i,class:"grid",role:"listbox",tabIndex:0,"aria-label":e.title,"aria-multiselectable":!0,"aria-busy":e.isLoading.value,"aria-activedescendant":`tile-${e.selection.cursor.value}`,onScroll:f=>n.scrollTop.value=f.currentTarget.scrollTop,children:r("div",{class:"tiles",style:{height:`${n.getTop(a+n.columnCount.value-1)+H}px`},children:c.map(f=>r(eo,{page:t,view:e,index:f},s[f]?.id??f))})}),r(Ko,{page:t,view:e,isEmpty:a===0})]})}function Ko({page:t,view:e,isEmpty:o}){return e.error.value&&!e.isLoading.value?r(W,{title:"No images to show yet",children:[e.error.value," ",r(b,{page:t,class:"link",onClick:()=>e.open(),children:"Try again"})]}):o?e.isLoading.value?r(W,{title:"Loading",isBusy:!0}):e instanceof Z?r(W,{title:"No images here",children:"Try another choice in the list above."}):e instanceof D&&e.className.value===null?r(W,{title:"No predictions yet",children:"Label images of at least two classes first."}):e instanceof J&&e.className.value===null?r(W,{title:"Find a rare class",children:"Choose a class above. One labelled image of it is enough."}):r(W,{title:"Nothing left to label here",children:"Every image is labelled or skipped."}):null}function oo({page:t,onToggleTheme:e}){let o=t.labels.status.value,{undoStack:i,redoStack:n}=t.editor,s=o!==null&&o.image_count<o.total_image_count;return r("header",{children:[r("div",{class:"title",children:[r("h1",{children:o?.title??"Connecting\u2026"}),o&&r("span",{class:"muted",children:[s&&`${o.image_count.toLocaleString("en")} ready of `,O(o.total_image_count,"image"),o.unreadable_count>0&&`, ${o.unreadable_count} unreadable`]})]}),r("nav",{"aria-label":"Views",children:t.views.map(a=>r(b,{page:t,isCurrent:a===t.view.value,onClick:()=>t.view.value=a,children:a.title},a.title))}),r("div",{class:"actions",children:[o?.can_add_images&&r(b,{page:t,class:"icon",label:"Look for new images",onClick:()=>t.dialog.value={type:"batch"},children:r(R,{name:"refresh"})}),r(b,{page:t,class:"icon",label:"Undo",disabled:!i.value.length,onClick:()=>t.undoEdit(),children:r(R,{name:"undo"})}),r(b,{page:t,class:"icon",label:"Redo",disabled:!n.value.length,onClick:()=>t.redoEdit(),children:r(R,{name:"redo"})}),r(b,{page:t,class:"icon",label:"Switch theme",onClick:e,children:r(R,{name:"theme"})}),r(b,{page:t,class:"icon",label:"Keyboard shortcuts",onClick:()=>t.dialog.value={type:"help"},children:r(R,{name:"help"})}),r(b,{page:t,onClick:()=>t.dialog.value={type:"save"},children:"Save results"})]})]})}function io({page:t}){return r($,{page:t,title:"Keyboard shortcuts",children:[r("table",{children:Kt.map(([e,o])=>r("tr",{children:[r("th",{children:e.map(i=>r("kbd",{children:i},i))}),r("td",{children:o})]},o))}),r("p",{class:"muted",children:"Shift-click selects a range, and Ctrl-click or a tap adds one image. On a Mac, use \u2318 for Ctrl."})]})}function no({page:t}){return r($,{page:t,class:"report",title:"Estimates, with 95% intervals",children:r(ue,{load:()=>t.labels.waitForWrites().then(()=>t.client("get_audit_report",{})),waitingText:"Computing\u2026",children:o=>r(zo,{page:t,report:o})})})}function zo({page:t,report:e}){let o=100/Math.max(...e.classes.map(({proportion:n})=>n[2])),i=n=>(100*n).toFixed(1);return r(k,{children:[r("p",{children:["Accuracy on the images that you have not labelled: ",e.accuracy]}),r("div",{class:"table-frame",children:r("table",{children:[r("tr",{children:["Class","Images","Proportion","",...e.group_names,"Precision","Recall"].map((n,s)=>r("th",{children:n},s))}),e.classes.map(({name:n,count:s,proportion:[a,l,d],...p})=>r("tr",{style:t.classes.getColorStyle(n),children:[r("th",{children:n}),r("td",{children:s.toLocaleString("en")}),r("td",{children:[i(a),"% (",i(l)," to ",i(d),")"]}),r("td",{class:"bar",children:[r("div",{style:{width:`${o*a}%`}}),r("span",{style:{left:`${o*l}%`,width:`${o*(d-l)}%`}})]}),[...p.group_proportions,p.precision,p.recall].map((c,f)=>r("td",{children:c},f))]},n))]})})]})}var Go=[{kind:"predictions",title:"Predictions",description:"A CSV with every image's class and confidence"},{kind:"directories",title:"Sorted images",description:"Copies, in a directory for each class"},{kind:"classifier",title:"Model",description:"For fu.Classifier.load, in Python"},{kind:"onnx",title:"ONNX model",description:"Runs without this package"}];function ro({page:t}){return r($,{page:t,title:"Save results",children:[r("p",{class:"muted",children:"Your labels are saved already. Results go into a new file beside them, and replace nothing."}),Go.map(e=>r(Zo,{page:t,...e},e.kind))]})}function Zo({page:t,kind:e,title:o,description:i}){let n=T(!1),s=T(null),a=async()=>{n.value=!0,await t.labels.waitForWrites(),s.value=await t.client("save_result",{kind:e},36e5).then(l=>({text:`Saved to ${l}`,isError:!1}),l=>({text:V(l),isError:!0})),n.value=!1};return r("div",{class:"result",children:[r("div",{children:[r("h3",{children:o}),r("p",{class:s.value?s.value.isError?"error":"success":"muted",role:"status",children:s.value?.text??i})]}),r("button",{type:"button","aria-label":`Save ${o}`,disabled:n.value,onClick:a,children:n.value?"Saving\u2026":"Save"})]})}var ce=class extends X{title="Measure";fetchRound(e){return this.client("draw_audit_images",{count:e})}};function so({page:t}){let e=t.view.value;return r("div",{class:"toolbar",children:[e instanceof D?r(Xo,{page:t,view:e}):e instanceof Z?r(Qo,{page:t,view:e}):e instanceof J?r(Jo,{page:t,view:e}):e instanceof ce?r(Yo,{page:t}):r("span",{class:"muted advice",children:t.labels.status.value?.model.advice??"These images teach the model most. About four labels for each class is a good start."}),r("span",{class:"spacer"}),r(b,{page:t,class:"icon",label:"Stretch contrast",isCurrent:t.thumbnails.isEnhanced.value,onClick:()=>t.thumbnails.toggleEnhancement(),children:r(R,{name:"contrast"})}),r(b,{page:t,class:"icon",label:"Smaller tiles",onClick:()=>t.scaleTiles(.8),children:r(R,{name:"smaller"})}),r(b,{page:t,class:"icon",label:"Larger tiles",onClick:()=>t.scaleTiles(1.25),children:r(R,{name:"larger"})})]})}function Be({page:t,label:e,value:o,onChange:i,children:n}){return r("select",{"aria-label":e,value:o,onChange:a=>{i(a.currentTarget.value),t.focusGrid()},children:n})}function Xo({page:t,view:e}){if(e.className.value===null)return null;let o=i=>{e.isAscending.value=i==="ascending",e.open()};return r(k,{children:[r("span",{class:"muted",children:"Predicted as"}),r(Be,{page:t,label:"Predicted class",value:e.className.value,onChange:i=>e.showClass(i),children:[...e.predictedCounts.value].map(([i,n])=>r("option",{value:i,children:[i," (",n.toLocaleString("en"),")"]},i))}),r(Be,{page:t,label:"Order",value:e.isAscending.value?"ascending":"descending",onChange:o,children:[r("option",{value:"descending",children:"Most confident first"}),r("option",{value:"ascending",children:"Least confident first"})]}),e.isOutdated.value&&r(b,{page:t,class:"link",onClick:()=>e.open(),children:"Use the newer model"})]})}function Jo({page:t,view:e}){let o=t.classes.names.value.filter(i=>t.labels.counts.value.has(i));return r(k,{children:[r(Be,{page:t,label:"Class to find",value:e.className.value??"",onChange:i=>e.searchClass(i),children:[r("option",{value:"",disabled:!0,children:"Find more of\u2026"}),o.map(i=>r("option",{value:i,children:i},i))]}),r("span",{class:"muted",children:"Label the matches, and label or skip the rest. Each round learns from the last."})]})}function Yo({page:t}){let e=t.labels.auditCount.value;return r(k,{children:[r(b,{page:t,disabled:!e,onClick:()=>t.dialog.value={type:"report"},children:"Show estimates"}),r("span",{class:"muted",children:"A random sample, to measure accuracy and class proportions. Label about 100, skipping none."})]})}function Qo({page:t,view:e}){let o=t.labels.counts.value,i=s=>{e.filter.value=s,e.open()},n=e.listLikelyMistakes().length;return r(k,{children:[r(Be,{page:t,label:"Show",value:e.filter.value,onChange:i,children:[r("option",{value:"all",children:"All classes"}),r("option",{value:"mistakes",children:["Likely mistakes (",n,")"]}),r("option",{value:"skipped",children:["Skipped (",o.get("")??0,")"]}),t.classes.names.value.map(s=>r("option",{value:`class:${s}`,children:[s," (",o.get(s)??0,")"]},s))]}),n>0&&e.filter.value!=="mistakes"&&r(b,{page:t,class:"link",onClick:()=>i("mistakes"),children:["Check ",n," that may be wrong"]})]})}function ao({page:t}){let e=t.view.value,o=e.items.value[e.selection.cursor.value],i=T(null),n=t.thumbnails.isEnhanced.value,s=T(null),a=T(!1);he(()=>{if(!o)return;let{id:d}=o,p=!0;return t.client("render_images",{ids:[d],max_side:null,is_enhanced:n}).catch(c=>[{name:"",error:V(c)}]).then(([c])=>{p&&c&&(i.value={id:d,image:c})}),()=>{p=!1}},[o?.id,n]);let l=o&&(i.value?.id===o.id?i.value.image:t.thumbnails.getImage(o.id));return r($,{page:t,class:"viewer",title:l?.name??"Loading\u2026",children:[r("div",{class:a.value?"picture actual-size":"picture",children:[l?.url&&r("img",{src:l.url,alt:l.name}),l?.error&&r("span",{class:"error",children:l.error})]}),o&&s.value===o.id&&r(ue,{load:()=>t.client("explain_prediction",{id:o.id}),waitingText:"Explaining\u2026",children:({overlay:d,neighbors:p})=>r("div",{class:"figures",children:[r(ye,{image:d,caption:`Evidence for ${d.name}`}),p.map(c=>r(ye,{image:c,caption:`Similar: ${c.name}`},c.url))]})},o.id),r("div",{class:"buttons",children:[o&&r(lt,{page:t,item:o}),r("span",{class:"spacer"}),o?.suggestion&&r("button",{type:"button",onClick:()=>s.value=o.id,children:"Why this class?"}),r("button",{type:"button",onClick:()=>a.value=!a.value,children:a.value?"Fit to window":"Actual size"})]})]})}function ei(){let{jpThemeLight:t,vscodeThemeKind:e}=document.body.dataset;return t?t==="false":e?!e.includes("light"):matchMedia("(prefers-color-scheme: dark)").matches}function lo({page:t,isEmbedded:e}){let o=T(ei()),i=t.labels.status.value,n=t.dialog.value,s=t.view.value;return r("div",{class:e?"app embedded":"app",style:{colorScheme:o.value?"dark":"light"},role:"application","aria-label":"Image labelling",onKeyDown:a=>zt(t,a),children:[r(oo,{page:t,onToggleTheme:()=>o.value=!o.value}),r(Qt,{page:t}),r("main",{children:[i?r(k,{children:[r(so,{page:t}),r(to,{page:t,view:s,takesFocus:!e||t.gridElement!==null},s.title),r(Zt,{page:t})]}):r(W,{title:"Connecting",isBusy:!0}),r(Xt,{page:t})]}),n?.type==="viewer"&&r(ao,{page:t}),n?.type==="save"&&r(ro,{page:t}),n?.type==="report"&&r(no,{page:t}),n?.type==="batch"&&r(Jt,{page:t}),n?.type==="help"&&r(io,{page:t}),n?.type==="class"&&r(Yt,{page:t,className:n.className})]})}var Ve=class extends X{title="Label";constructor(e,o){super(e,o),L(()=>e.status.value?.model.version).subscribe(()=>{this.refreshSuggestions()})}fetchRound(e){return this.client("choose_images",{count:e})}async refreshSuggestions(){let e=this.items.value.map(({id:n})=>n).filter(n=>this.labels.needsLabel(n));if(!e.length)return;let o=await this.client("get_suggestions",{ids:e}).catch(()=>[]),i=new Map(o.filter(n=>n.suggestion).map(n=>[n.id,n]));this.items.value=this.items.value.map((n,s)=>n.suggestion&&this.selection.indices.value.has(s)?n:i.get(n.id)??n)}};var uo="1234567890qwertyuiopasdfghjklzxcvbnm",ti=137.5,Fe=class{names=m([]);storageKey=null;constructor(e){B(()=>{let o=e.status.value?.label_path;o&&!this.storageKey&&(this.storageKey=`fewshot-unsup classes ${o}`,this.names.value=JSON.parse(sessionStorage.getItem(this.storageKey)??"[]"));let i=[...e.counts.value.keys()];q(()=>this.addNames(i))}),B(()=>{let o=JSON.stringify(this.names.value);this.storageKey&&sessionStorage.setItem(this.storageKey,o)})}addNames(e){let o=e.filter(i=>i!==""&&!this.names.value.includes(i));o.length&&(this.names.value=[...this.names.value,...o])}findName(e){return this.names.value.find(o=>o.toLowerCase()===e.trim().toLowerCase())}findNameByShortcut(e){return e.length===1?this.names.value[uo.indexOf(e.toLowerCase())]:void 0}getShortcut(e){return uo[this.names.value.indexOf(e)]}getColorStyle(e){return{"--hue":(250+ti*this.names.value.indexOf(e))%360}}};var oi=1e3,ii=1e4,Ue=class{constructor(e){this.client=e;this.pollStatus()}client;status=m(null);isConnected=m(!0);saved=m(new Map);pendingWrites=m([]);counts=L(()=>{let e=new Map;for(let o of this.saved.value.values())e.set(o,(e.get(o)??0)+1);return e});auditCount=L(()=>[...this.saved.value].filter(([e,o])=>e.startsWith(Wt)&&o!=="").length);lastWrite=Promise.resolve();labelsVersion=null;writeCount=0;isDisposed=!1;isPending(e){return this.pendingWrites.value.some(o=>e in o)}needsLabel(e){return!this.saved.value.has(e)&&!this.isPending(e)}writeLabels(e,o){this.pendingWrites.value=[...this.pendingWrites.value,e];let i=this.lastWrite.then(()=>this.sendChanges(e,o));return this.lastWrite=i.catch(()=>{}),i}async waitForWrites(){await this.lastWrite}dispose(){this.isDisposed=!0}async sendChanges(e,o){let i={};try{return i=await this.client("set_labels",{changes:e,expected:o}),i}catch(n){throw n instanceof be&&(this.isConnected.value=!1),n}finally{let n=new Map(this.saved.value);for(let s of Object.keys(i)){let a=e[s];typeof a=="string"?n.set(s,a):n.delete(s)}this.writeCount++,this.labelsVersion=null,A(()=>{this.saved.value=n,this.pendingWrites.value=this.pendingWrites.value.slice(1)})}}async pollStatus(){for(;!this.isDisposed;)await this.refreshStatus(),await new Promise(e=>setTimeout(e,oi))}async refreshStatus(){let e=this.writeCount,o={labels_version:this.labelsVersion},i=await this.client("get_status",o,ii).catch(()=>null);A(()=>{this.isConnected.value=i!==null,i&&(i.labels&&e===this.writeCount&&!this.pendingWrites.value.length&&(this.saved.value=new Map(Object.entries(i.labels)),this.labelsVersion=i.labels_version),this.status.value=i)})}};var ni=1500,ri=12,si=2,ai=320,li=2e3,qe=class{constructor(e){this.client=e}client;isEnhanced=m(!1);images=new Map;version=m(0);loadingIds=new Set;requestedIds=[];requestCount=0;getImage(e){return this.version.value,this.images.get(e)}toggleEnhancement(){this.isEnhanced.value=!this.isEnhanced.value,this.images.clear(),this.requestImages(this.requestedIds)}requestImages(e){for(this.requestedIds=e;this.requestCount<si;){let o=e.filter(i=>!this.images.has(i)&&!this.loadingIds.has(i));if(!o.length)return;this.loadBatch(o.slice(0,ri))}}async loadBatch(e){this.requestCount++;for(let o of e)this.loadingIds.add(o);try{let o=this.isEnhanced.value,i=await this.client("render_images",{ids:e,max_side:ai,is_enhanced:o}),n=o===this.isEnhanced.value?i:[];for(let[s,a]of n.entries())this.images.set(e[s],a);this.evictOldest(),this.version.value++}catch{await new Promise(o=>setTimeout(o,li))}for(let o of e)this.loadingIds.delete(o);this.requestCount--,this.requestImages(this.requestedIds)}evictOldest(){for(let e of this.images.keys()){if(this.images.size<=ni)return;this.requestedIds.includes(e)||this.images.delete(e)}}};var ui=56,ci=400,We=class{constructor(e){this.client=e;this.labels=new Ue(e),this.classes=new Fe(this.labels),this.editor=new He(this.labels,this.classes),this.thumbnails=new qe(e);let o=new Ve(this.labels,e);this.views=[o,new D(this.labels,e,this.thumbnails),new J(this.labels,e),new ce(this.labels,e),new Z(this.labels,this.classes)],this.view=m(o)}client;labels;classes;editor;thumbnails;views;view;dialog=m(null);writeError=m(null);gridElement=null;searchElement=null;labelSelection(e){let o=this.view.value,i=o.listSelectedIndices();this.labelTiles(i,()=>e)&&e!==null&&o.advanceCursor(i)}confirmSuggestions(){let e=this.view.value,o=e.listConfirmableIndices();this.labelTiles(o,i=>i.suggestion??null)&&e.advanceAfterConfirm(o)}confirmSuggestion(e){let o=this.view.value;this.labelTiles([e],i=>i.suggestion??null),o.items.value.some(({id:i})=>this.labels.needsLabel(i))||o.advanceCursor([e])}undoEdit(){this.reportFailure(this.editor.undoEdit().then(e=>this.selectImages(e)))}redoEdit(){this.reportFailure(this.editor.redoEdit().then(e=>this.selectImages(e)))}showAdjacentView(e){let o=(this.views.indexOf(this.view.value)+e)%this.views.length;this.view.value=this.views.at(o)}scaleTiles(e){let{tileSide:o,viewport:i}=this.view.value,{start:n}=i.getVisibleRange();o.value=Math.max(ui,Math.min(ci,o.value*e)),i.scrollToIndex(n)}focusGrid(){this.gridElement?.focus({preventScroll:!0})}async reportFailure(e){try{await e,this.writeError.value=null}catch(o){this.writeError.value=V(o)}}dispose(){this.labels.dispose(),this.thumbnails.requestImages([])}labelTiles(e,o){if(!e.length||!this.labels.isConnected.value)return!1;let i=e.map(a=>this.view.value.items.value[a]),n=Object.fromEntries(i.map(a=>[a.id,o(a)])),s=this.editor.setLabels(n);return s.catch(()=>this.selectImages(Object.keys(n))),this.reportFailure(s),!0}selectImages(e){let{items:o,selection:i,viewport:n}=this.view.value,s=new Set(e),a=o.value.flatMap(({id:l},d)=>s.has(l)?[d]:[]);a[0]!==void 0&&(i.selectOne(a[0],!0),n.revealIndex(a.at(-1)),n.revealIndex(a[0]))}};var co=`/* The grid and its tiles. state/viewport.ts computes their positions. */

.grid-frame {
  position: relative;
  flex: 1;
  min-height: 0;
}

.grid {
  height: 100%;
  overflow: hidden scroll;
  overflow-anchor: none;
  user-select: none;

  &:focus-visible {
    outline: none;
  }
}

.tiles {
  position: relative;
}

.tile {
  position: absolute;
  display: flex;
  flex-direction: column;
  overflow: hidden;
  border-radius: 6px;
  background: var(--surface);
  box-shadow: 0 0 0 1px var(--border);
  cursor: pointer;

  &.placeholder {
    background: var(--hover);
    box-shadow: none;
  }
  &.skipped img {
    opacity: 0.35;
  }
  &[aria-selected="true"] {
    outline: 3px solid var(--muted);
    outline-offset: 1px;
  }
  .picture {
    flex: 1;
  }
}

/* A gray outline shows that keys would go elsewhere, such as to the notebook. */
.app:focus-within .tile[aria-selected="true"] {
  outline-color: var(--accent);
}

.picture {
  position: relative;
  display: grid;
  min-height: 0;
  background: var(--hover);

  img {
    position: absolute;
    width: 100%;
    height: 100%;
    object-fit: contain;
  }
  .error {
    margin: auto;
    padding: 6px;
    font-size: 12px;
    text-align: center;
  }
}

.enlarge {
  position: absolute;
  top: 4px;
  right: 4px;
  display: none;
  padding: 3px;
  border-radius: 5px;
  background: #000a;
  color: #fff;

  svg {
    width: 14px;
    height: 14px;
  }
}

@media (hover: hover) {
  .tile:hover .enlarge {
    display: flex;
  }
}

.caption {
  display: flex;
  flex: none;
  align-items: center;
  justify-content: space-between;
  gap: 4px;
  height: 24px;
  padding: 0 6px;
  font-size: 12px;

  &.label {
    background: oklch(0.84 0.12 var(--hue));
    color: #15171c;
    font-weight: 600;
  }
  &.suggestion {
    color: light-dark(oklch(0.45 0.13 var(--hue)), oklch(0.82 0.1 var(--hue)));
  }
  &.suggestion:hover {
    background: var(--hover);
  }
  .count {
    color: var(--muted);
  }
}

.mistake {
  position: absolute;
  bottom: 4px;
  left: 4px;
  padding: 1px 6px;
  border-radius: 5px;
  background: #b3261e;
  color: #fff;
  font-size: 12px;
}
`;var po=`/* The regions of the page, and its dialogs. */

.app {
  container-type: inline-size;
  display: grid;
  grid-template: auto minmax(0, 1fr) / clamp(170px, 22%, 250px) minmax(0, 1fr);
  height: 100dvh;
  background: var(--background);

  &.embedded {
    height: min(680px, 85vh);
    overflow: hidden;
    border: 1px solid var(--border);
    border-radius: 8px;
  }
}

header,
.toolbar,
.action-bar,
.actions,
.buttons,
.dialog-title,
.result,
.alert {
  display: flex;
  align-items: center;
  gap: 8px;
}

header {
  grid-column: 1 / -1;
  padding: 8px 12px;
  border-bottom: 1px solid var(--border);
  background: var(--surface);

  .title {
    display: flex;
    flex: 1;
    align-items: baseline;
    gap: 10px;
    min-width: 0;
  }
  .actions {
    flex: 1;
    justify-content: end;
    gap: 2px;
  }
}

nav {
  display: flex;
  padding: 2px;
  border-radius: 9px;
  background: var(--hover);

  button {
    padding: 0 14px;
    border: none;
    background: none;
    color: var(--muted);
    font-weight: 500;
  }
  button[aria-current="true"],
  button[aria-current="true"]:hover {
    background: var(--surface);
    color: var(--text);
  }
}

aside {
  display: flex;
  flex-direction: column;
  border-right: 1px solid var(--border);
  background: var(--surface);

  .search {
    position: relative;
    margin: 8px;
  }
  .search kbd {
    position: absolute;
    top: 6px;
    right: 6px;
    color: var(--muted);
  }
  ul {
    flex: 1;
    overflow-y: auto;
    padding: 0 4px 8px;
    list-style: none;
  }
  .hint {
    padding: 4px 8px;
    color: var(--muted);
  }
  footer {
    padding: 8px 12px;
    border-top: 1px solid var(--border);
    font-size: 13px;
    overflow-wrap: anywhere;
  }
  .option {
    width: 100%;
    padding: 6px 8px;
    border: none;
    text-align: left;
    white-space: normal;
    overflow-wrap: anywhere;
  }
  .option[aria-current="true"] {
    background: var(--hover);
    color: var(--accent);
  }
}

.class-row {
  display: flex;

  .class {
    flex: 1;
    min-width: 0;
    padding: 0 6px;
    border: none;
  }
  .name {
    flex: 1;
    text-align: left;
  }
  .count,
  .icon {
    color: var(--muted);
  }
  .icon {
    width: 26px;
  }
  svg {
    width: 14px;
  }
  kbd {
    background: oklch(0.84 0.12 var(--hue));
    color: #15171c;
    font-weight: 600;
  }
}

main {
  position: relative;
  display: flex;
  flex-direction: column;
}
.toolbar {
  flex: none;
  height: 48px;
  padding: 0 8px 0 10px;
}

.action-bar {
  padding: 8px 12px;
  border-top: 1px solid var(--border);
  background: var(--surface);

  .file-name {
    flex: 1;
  }
}

@container (width < 900px) {
  .action-bar kbd,
  .search kbd,
  .title .muted {
    display: none;
  }
  nav button {
    padding: 0 9px;
  }
}

.notice {
  position: absolute;
  top: 45%;
  left: 50%;
  display: grid;
  justify-items: center;
  gap: 8px;
  width: min(460px, 90%);
  padding: 24px;
  border-radius: 12px;
  background: var(--background);
  text-align: center;
  translate: -50% -50%;

  p {
    color: var(--muted);
    overflow-wrap: anywhere;
  }
}

.alerts {
  position: absolute;
  inset: 6px 12px auto;
  z-index: 1;
  display: grid;
  gap: 6px;
}

.alert {
  padding: 10px 14px;
  border: 1px solid var(--danger);
  border-radius: 8px;
  background: light-dark(#fdeceb, #3b1d1b);
  box-shadow: 0 4px 16px #0003;
  overflow-wrap: anywhere;

  span {
    flex: 1;
  }
  &.warning {
    border-color: #c58a00;
    background: light-dark(#fff6dd, #382e12);
  }
}

dialog,
dialog form {
  display: flex;
  flex-direction: column;
  gap: 12px;
}

dialog {
  width: min(520px, 94vw);
  margin: auto;
  padding: 14px 18px 18px;
  border: 1px solid var(--border);
  border-radius: 12px;
  background: var(--surface);
  color: inherit;
  outline: none;
  overflow-wrap: anywhere;

  &:focus-visible {
    outline: none;
  }
  &::backdrop {
    background: #0008;
  }
  h2,
  .result div {
    flex: 1;
  }
  th {
    padding: 3px 14px 3px 0;
    font-weight: normal;
    text-align: right;
    white-space: nowrap;
  }
  th kbd {
    margin-left: 3px;
  }
}

.viewer {
  width: min(1200px, 94vw);
  height: 94vh;

  .picture {
    flex: 1;
  }
  .actual-size {
    overflow: auto;
  }
  .actual-size img {
    position: static;
    width: auto;
    height: auto;
    margin: auto;
  }
  .caption {
    border-radius: 5px;
    font-size: 14px;
  }
}

.report {
  width: fit-content;
  min-width: min(520px, 94vw);
  max-width: 94vw;

  .table-frame {
    overflow: auto;
  }
  table {
    border-collapse: collapse;
    font-variant-numeric: tabular-nums;
  }
  tr + tr {
    border-top: 1px solid var(--border);
  }
  th,
  td {
    padding: 6px 10px;
    text-align: right;
    white-space: nowrap;
  }
  th {
    font-weight: 600;
  }
  th:first-child {
    padding-left: 0;
    text-align: left;
  }
  .bar {
    position: relative;
    min-width: 150px;
    padding: 0;
  }
  .bar div {
    height: 14px;
    border-radius: 3px;
    background: oklch(0.75 0.12 var(--hue));
  }
  .bar span {
    position: absolute;
    top: calc(50% - 1px);
    height: 2px;
    background: var(--text);
  }
}

.toolbar .advice {
  max-height: 2.6em;
  line-height: 1.3;
  white-space: normal;
}

.figures {
  display: flex;
  gap: 8px;

  figure {
    flex: 0 1 190px;
    min-width: 0;
    font-size: 12px;
  }
  img {
    width: 100%;
    aspect-ratio: 1;
    object-fit: contain;
  }
}
`;var fo=`/* Colors, type and controls. */

* {
  box-sizing: border-box;
  margin: 0;
}

.app {
  --background: light-dark(#f4f5f7, #131519);
  --surface: light-dark(#fff, #1c1f25);
  --hover: light-dark(#eceef2, #2a2e37);
  --border: light-dark(#d9dde3, #363b46);
  --text: light-dark(#1a1d23, #e7e9ed);
  --muted: light-dark(#5b6372, #9ba3b2);
  --accent: light-dark(#1f5fe0, #74a5ff);
  --danger: light-dark(#b3261e, #ff958c);
  color: var(--text);
  font:
    14px / 1.4 Inter,
    system-ui,
    sans-serif;
}

h1,
h2,
h3 {
  font-size: 15px;
  font-weight: 600;
}
h3 {
  font-size: 14px;
}
.muted {
  color: var(--muted);
}
.error {
  color: var(--danger);
}
.success {
  color: light-dark(#17703a, #78d79b);
}
.spacer {
  flex: 1;
}
.count {
  font-variant-numeric: tabular-nums;
}

h1,
.name,
.file-name,
.toolbar .muted,
.title .muted {
  min-width: 0;
  overflow: hidden;
  text-overflow: ellipsis;
  white-space: nowrap;
}

svg {
  width: 18px;
  height: 18px;
  fill: none;
  stroke: currentColor;
  stroke-width: 2;
  stroke-linecap: round;
  stroke-linejoin: round;
}

kbd {
  display: inline-block;
  flex: none;
  min-width: 20px;
  height: 20px;
  padding: 0 5px;
  border-radius: 4px;
  background: color-mix(in srgb, currentColor 12%, transparent);
  font: inherit;
  font-size: 12px;
  line-height: 20px;
  text-align: center;
}

button,
input,
select {
  min-height: 32px;
  padding: 0 10px;
  border: 1px solid var(--border);
  border-radius: 7px;
  background: var(--surface);
  color: inherit;
  font: inherit;
}

input {
  width: 100%;
}
select {
  max-width: 260px;
  min-width: 0;
}

button {
  display: inline-flex;
  flex: none;
  align-items: center;
  gap: 8px;
  cursor: pointer;
  white-space: nowrap;

  &:hover:enabled {
    background: var(--hover);
  }
  &:disabled {
    opacity: 0.45;
    cursor: default;
  }
  &.icon {
    justify-content: center;
    width: 32px;
    padding: 0;
    border: none;
    background: none;
  }
  &.icon[aria-current="true"] {
    color: var(--accent);
  }
  &.link {
    padding: 0 6px;
    border: none;
    background: none;
    color: var(--accent);
  }
  &.danger {
    color: var(--danger);
  }
  &.primary,
  &.primary:hover:enabled {
    border: none;
    background: var(--accent);
    color: var(--surface);
    font-weight: 500;
  }
}

:focus-visible {
  outline: 2px solid var(--accent);
  outline-offset: -1px;
}

.spinner {
  width: 28px;
  height: 28px;
  border: 3px solid var(--border);
  border-top-color: var(--accent);
  border-radius: 50%;
  animation: spin 1s linear infinite;
}

@keyframes spin {
  to {
    rotate: 1turn;
  }
}

@media (pointer: coarse) {
  button,
  input,
  select {
    min-height: 40px;
  }
  .action-bar kbd,
  .search kbd {
    display: none;
  }
}
`;function ho(t){return async(e,o)=>{let i={Authorization:`Bearer ${t}`,"Content-Type":"application/json"};return(await fetch("api",{method:"POST",headers:i,body:JSON.stringify(e),signal:o})).json()}}function mo(t){let e=Math.random().toString(36).slice(2),o=0;return async(i,n)=>{let s=`${e}-${o++}`,{promise:a,resolve:l,reject:d}=Promise.withResolvers(),p=c=>{c.request_id===s&&l(c.reply)};t.on("msg:custom",p),n.addEventListener("abort",d);try{return t.send({request_id:s,request:i}),await a}finally{t.off("msg:custom",p),n.removeEventListener("abort",d)}}}function vo(t,e,o){let i=new CSSStyleSheet;i.replaceSync(fo+po+co);let n=t.attachShadow({mode:"open"});n.adoptedStyleSheets=[i];let s=new We(jt(e));return et(r(lo,{page:s,isEmbedded:o}),n),()=>{s.dispose(),et(null,n)}}function Ws(t,e){vo(t,ho(e),!1)}var js={render({model:t,el:e}){let o=e.appendChild(document.createElement("div"));return o.dataset.lmSuppressShortcuts="true",vo(o,mo(t),!0)}};export{js as default,Ws as mountStandalone};
