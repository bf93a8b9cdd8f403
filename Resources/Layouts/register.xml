<layout type="vertical" split="true">
  <item splitSize="333">
    <layout type="horizontal" split="true">
      <item splitSize="333">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavBefore1">
          <property name="viewlabel" action="default">Before 1</property>
          <property name="viewgroup" action="default">7000</property>
          <property name="viewcolor" action="default">#C8372D</property>
          <property name="orientation" action="default">Axial</property>
        </view>
      </item>
      <item splitSize="333">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavBefore2">
          <property name="viewlabel" action="default">Before 2</property>
          <property name="viewgroup" action="default">7000</property>
          <property name="viewcolor" action="default">#C8372D</property>
          <property name="orientation" action="default">Sagittal</property>
        </view>
      </item>
      <item splitSize="333">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavBefore3">
          <property name="viewlabel" action="default">Before 3</property>
          <property name="viewgroup" action="default">7000</property>
          <property name="viewcolor" action="default">#C8372D</property>
          <property name="orientation" action="default">Coronal</property>
        </view>
      </item>
    </layout>
  </item>
  <item splitSize="333">
    <layout type="horizontal" split="true">
      <item splitSize="333">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavAfter1">
          <property name="viewlabel" action="default">After 1</property>
          <property name="viewgroup" action="default">7000</property>
          <property name="viewcolor" action="default">#2E9E5B</property>
          <property name="orientation" action="default">Axial</property>
        </view>
      </item>
      <item splitSize="333">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavAfter2">
          <property name="viewlabel" action="default">After 2</property>
          <property name="viewgroup" action="default">7000</property>
          <property name="viewcolor" action="default">#2E9E5B</property>
          <property name="orientation" action="default">Sagittal</property>
        </view>
      </item>
      <item splitSize="333">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavAfter3">
          <property name="viewlabel" action="default">After 3</property>
          <property name="viewgroup" action="default">7000</property>
          <property name="viewcolor" action="default">#2E9E5B</property>
          <property name="orientation" action="default">Coronal</property>
        </view>
      </item>
    </layout>
  </item>
  <item splitSize="333">
    <layout type="horizontal" split="true">
      <item splitSize="333">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavDeformation1">
          <property name="viewlabel" action="default">Deformation 1</property>
          <property name="viewgroup" action="default">7000</property>
          <property name="viewcolor" action="default">#E0B01E</property>
          <property name="orientation" action="default">Axial</property>
        </view>
      </item>
      <item splitSize="333">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavDeformation2">
          <property name="viewlabel" action="default">Deformation 2</property>
          <property name="viewgroup" action="default">7000</property>
          <property name="viewcolor" action="default">#E0B01E</property>
          <property name="orientation" action="default">Sagittal</property>
        </view>
      </item>
      <item splitSize="333">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavDeformation3">
          <property name="viewlabel" action="default">Deformation 3</property>
          <property name="viewgroup" action="default">7000</property>
          <property name="viewcolor" action="default">#E0B01E</property>
          <property name="orientation" action="default">Coronal</property>
        </view>
      </item>
    </layout>
  </item>
</layout>
